"""The probe, on real PyTorch and the CPU. `programs/probed/allocator.py` stands in for CUDA's."""

import json
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from capture.running import PROGRAMS, line_of, read_marks

from nsysan._analysis.diagnose.work.memory import find_memory
from nsysan._capture.hook.probe.record import Probe
from nsysan._formats.nsys.scrub import scrub

pytest.importorskip("torch")
pytestmark = pytest.mark.slow
HERE = PROGRAMS / "probed"
PYTHON = ("--python", sys.executable)
WIDTH, DEPTH, LENGTH, WORDS = 32, 4, 24, 50  # of the GPT in models.py
ELEMENTS = DEPTH * (12 * WIDTH**2 + 11 * WIDTH) + 2 * WIDTH * WORDS + WORDS
LLAMA = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM
torch.manual_seed(0)
sizes = dict(hidden_size=16, intermediate_size=32, num_attention_heads=2, attention_dropout=0.1)
model = LlamaForCausalLM(LlamaConfig(vocab_size=98765, num_hidden_layers=2, **sizes))
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters())
masks = [(torch.arange(10) < length).long() for length in (1, 3)]
rows = [dict(input_ids=98764 * mask, attention_mask=mask, labels=mask) for mask in masks]
for batch in torch.utils.data.DataLoader(rows * 9, 2):
    (loss := model(**batch).loss).backward()
    optimizer.step()
    print(loss.item().hex(), torch.rand(1).item())
"""
RUNS_OUT = """
import allocator, models
allocator.Allocator(2 * 10**6)
models.train(*models.make("gpt", 16)[:3])
"""


def with_kernels(trace, marks):
    """The hook's own marks, with a kernel launched as each range begins."""
    for kind, fields, start, end, _ in marks:
        text = f"{kind} {json.dumps(fields)}"
        if end is None:
            trace.mark(text, start, domain="nsysan.v1")
        elif kind != "record":
            trace.range(text, start, end, domain="nsysan.v1")
            trace.kernel(start + 20, start + 100, launch=(start + 1, start + 10))
    return trace


@pytest.fixture(scope="module")
def ask():
    command, pipe = [sys.executable, HERE / "cases.py"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:

        @cache
        def ask(name, probed=True, **arguments):
            print(json.dumps([name, probed, arguments]), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


@pytest.fixture(scope="module")
def run(ask):
    """A case under the probe, held to what it does alone: losses, random numbers and graphs."""

    def run(name):
        alone, probed = ask(name, False), ask(name)
        assert "result" in alone, alone["err"]
        assert probed.get("result") == alone["result"], probed["err"]
        assert probed["err"].count("\n") == alone["err"].count("\n"), probed["err"]
        assert probed["left"] == []
        assert all(n in (3, 4) for n, _ in probed["marks"])
        return probed

    return run


@pytest.mark.parametrize(
    "name",
    [
        "gpt",
        "gpt autocast",
        "gpt compiled",
        "checkpoint",
        "reentrant",
        "convolves",
        "resnet",
        "resnet compiled",
    ],
)
def test_flops_are_those_of_the_closed_form(run, name):
    found = run(name)
    # ResNet's closed form gives the images a gradient, and its published count is rounded.
    tolerance = 0.011 if "resnet" in name else 0
    assert found["probe"]["flops"] == pytest.approx(found["result"]["flops"], rel=tolerance)


def test_recomputation_is_the_forward_pass_of_the_blocks_as_far_as_it_runs(run):
    blocks = 4 * LENGTH * DEPTH * (24 * WIDTH**2 + 4 * WIDTH * LENGTH)
    last_product = 4 * LENGTH * DEPTH * 8 * WIDTH**2
    assert run("reentrant")["probe"]["recomputed"] == blocks
    assert run("checkpoint")["probe"]["recomputed"] == blocks - last_product
    assert run("gpt")["probe"]["recomputed"] == run("penalty")["probe"]["recomputed"] == 0
    assert run("gpt compiled")["probe"]["recomputed"] is None


@pytest.mark.parametrize("name", ["copies", "forks", "warns", "rounds", "whole_step"])
def test_job_cannot_tell_that_it_is_probed(run, name):
    assert run(name)["probe"]["flops"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("profiles", "runs PyTorch Profiler itself"),
        ("profiles_inside", "runs PyTorch Profiler itself"),
        ("compiles", "torch.compile"),
        ("compiles_call", "torch.compile"),
        ("compiles_slowly", "torch.compile"),
        ("lingers", "too many operators"),
        ("nests", "nested tensors"),
        ("recurs", "aten::lstm"),
        ("sparse", "sparse product"),
        ("breaks", "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_counted_is_unknown_with_its_reason(run, name, reason):
    probe = run(name)["probe"]
    assert probe["flops"] is None
    assert reason in probe["unknown"]["flops_per_step"]


def test_tokens_are_those_of_training_and_not_of_validation(run):
    found = run("padded")
    assert found["probe"]["text"] == {"positions": 4 * LENGTH, "tokens": 24, "trimmed": 36}
    assert found["probe"]["flops"] == found["result"]["flops"]


def test_ids_are_tokens_only_in_a_model_of_sequences(run):
    assert run("gpt")["probe"]["text"] == {"positions": 4 * LENGTH, "tokens": None, "trimmed": None}
    probe = run("tables")["probe"]
    assert probe["text"] is None
    assert probe["trained"][0] == ["Sequential.Embedding.weight", 8000, 8000 - 15 * 8]


def test_generation_marks_its_passes_in_a_step_of_their_own(run):
    found = run("generates")
    assert [text for n, text in found["marks"] if n == 4] == ["prefill", *["decode"] * 3]
    assert found["probe"]["text"]["tokens"] == 2 * (6 + 3)
    assert found["probe"]["gradients"] is None


def test_program_without_steps_has_its_first_five_prompts_marked(ask):
    found = ask("no steps")
    assert found["result"] == ask("no steps", False)["result"]
    assert [text for _, text in found["marks"]] == ["prefill", *["decode"] * 3] * 5


def test_ddp_reduces_each_gradient_once_and_keeps_the_models_names(run):
    probe = run("ranks")["probe"]
    assert (probe["collective_elements"], probe["gradient_width"]) == (ELEMENTS, 4)
    assert probe["repeats"]["GPT"] == 1


@pytest.mark.parametrize("name", ["checkpoint", "reentrant"])
def test_each_block_is_marked_forward_again_and_backward(run, name):
    found = run(name)
    marks = Counter(text for _, text in found["marks"])
    assert found["probe"]["repeats"]["GPT.blocks.*.qkv"] == DEPTH
    for kind in ("forward", "recompute", "backward"):
        assert marks[f'module_{kind} {{"call":"GPT.blocks.*.qkv"}}'] >= DEPTH
    assert marks['module_forward {"call":"GPT.head"}'] == 1
    assert marks['module_recompute {"call":"GPT.head"}'] == 0


def test_memory_has_its_parts_its_lines_and_its_peak(run):
    found = run("memory")
    probe, tensors = found["probe"], 10 * DEPTH + 3
    assert probe["weights"] == probe["gradients"] == 4 * ELEMENTS
    assert probe["optimizer_state"] == 8 * ELEMENTS + 4 * tensors
    assert probe["peak"] == max(probe["over_step"]) == found["result"]["peak"]
    assert (
        probe["lines"][0][0] == f"models.py:{line_of('the widest activations', HERE / 'models.py')}"
    )
    held = probe["weights"] + probe["optimizer_state"] + probe["activations"]
    assert held == pytest.approx(probe["peak"], rel=0.01)
    assert found["result"]["history"] is None


def test_only_a_job_that_keeps_tensors_grows(run):
    assert (run("memory")["probe"]["growth"], run("leak")["probe"]["growth"]) == (0, 1000)


@pytest.mark.parametrize("more", [{}, {"half": True}, {"reentrant": False}])
def test_largest_batch_fits_and_a_fifth_more_does_not(ask, more):
    total = 8 * 10**6
    probe = Probe(**ask("memory", batch=2, total=total, **more)["probe"])
    largest = find_memory(probe, probe.batch).largest_batch
    assert "result" in ask("memory", False, batch=largest, total=total, **more)
    assert (
        "OutOfMemory" in ask("memory", False, batch=int(largest / 0.8), total=total, **more)["err"]
    )


def test_what_checkpointing_spares_is_not_understated(run):
    with_it, without = run("memory checkpoint")["probe"], run("memory")["probe"]
    assert 1 <= with_it["spared"] / (without["peak"] - with_it["peak"]) < 1.5


@pytest.mark.parametrize("name", ["history before", "history during"])
def test_jobs_own_history_of_allocations_is_left_on(run, name):
    found = run(name)
    assert (found["result"]["history"], found["probe"]["lines"]) == ("all", None)
    assert found["probe"]["peak"] == found["result"]["peak"]


@pytest.mark.parametrize("profiler", ["nsys", "torch"])
def test_profile_probes_a_llama_in_its_warm_up_alone(start, profiler, tmp_path, trace):
    counts = ("--warmup", "5", "--steps", "3", "--profiler", profiler)
    run = start(*PYTHON, *counts, "job.py", files={"job.py": LLAMA})
    alone = subprocess.run(
        [sys.executable, "-c", LLAMA], capture_output=True, text=True, check=True
    )
    assert run.finish().out == alone.stdout
    (probe,) = (mark.fields for mark in run.marks("probe"))
    assert probe["text"] == {"positions": 20, "tokens": 4, "trimmed": 6}
    assert probe["flops"] > probe["recomputed"] > 0
    assert probe["checkpoint"][1].startswith("transformers/")
    assert (probe["peak"], probe["unknown"]) == (None, {})
    assert run.marks("module_recompute")
    assert {*map(tuple, run.captured().values())} == {
        ("fetch", "backward", "optimizer", "sync", "sync")
    }
    assert "98764" not in str([mark.fields for mark in run.marks()])
    if profiler == "nsys":
        scrub(run.folder / "job.sqlite", tmp_path / "shared.sqlite")
        kept = [m for m in read_marks(tmp_path / "shared.sqlite") if m.kind != "stack"]
        assert kept == [m for m in run.marks() if m.kind != "stack"]
        work = with_kernels(trace, kept).open().diagnose().work
        assert (work.padding_share, work.flops_per_step) == (0.8, probe["flops"])
        (mlp,) = (m for m in work.modules if m.name == "LlamaForCausalLM.model.layers.*.mlp")
        assert mlp.count == 2
        assert min(mlp.forward_ns, mlp.recompute_ns, mlp.backward_ns) > 0


def test_profile_says_which_lines_held_the_memory_that_ran_out(profile):
    files = {name: (HERE / name).read_text() for name in ("allocator.py", "models.py")}
    run = profile(*PYTHON, "job.py", files={**files, "job.py": RUNS_OUT})
    said = {m.fields["id"]: m.fields["message"] for m in run.marks("note")}["out_of_memory"]
    widest = line_of("the widest activations", HERE / "models.py")
    assert said.partition(" MB at ")[2].startswith(f"models.py:{widest};")
    assert " ".join(said.split()) in " ".join(run.err.split())
    assert run.code == 1
