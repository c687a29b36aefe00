"""Each fix on its own slow program: the patch applies, runs, does the same work, and holds."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nsysan._analysis.fixes.fix import NO_GPU, Unfit
from nsysan._analysis.fixes.registry import TUNABLE
from nsysan._capture.hook.facts import Line, Upload
from nsysan._capture.hook.messages import Order
from nsysan._tune.choice import Choice
from nsysan._tune.judge import WorkCheck
from nsysan._tune.patch import Patch
from nsysan._tune.source import Sources

pytestmark = pytest.mark.slow
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
# These edits gain nothing without a GPU, but they run.
ALSO_ON_THE_CPU = "cuda_graph", "data_on_gpu", "remove_sync", "static_cache", "no_cudnn_attention"
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True)
def _beside_the_programs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("programs"), tmp_path / "job"))


def as_on_a_gpu(facts):
    facts.cuda, facts.memory_bytes, facts.not_uploaded = True, 2**34, 0
    if facts.loader:
        facts.uploads = [Upload(Line(facts.loader.line.path, 9), True, True, False)]


def before_and_after(runner, program, device, choice):
    """The diff, and the facts of the patched program."""
    text = Path(f"{program}.py").read_text()
    launcher = TORCHRUN if "join_ranks" in text else []
    command = [sys.executable, *launcher, f"{program}.py", device]
    order = Order(finds_lines=True, steps=2, trains="backward" in text or "Trainer" in text)
    before = runner.time(order := replace(order, command=command), 300)
    if device == "cpu" and any(NO_GPU in fix.obstacles for fix in choice.fixes):
        with pytest.raises(Unfit, match="uses no GPU"):
            Patch(before.facts, Sources(), choice)
        if program not in ALSO_ON_THE_CPU:
            return None, None
        as_on_a_gpu(before.facts)
    patch = Patch(before.facts, Sources(), choice)
    subprocess.run(["git", "apply"], input=patch.diff()[0], check=True)
    after = runner.time(replace(order, environment=patch.order(order).environment), 300)
    check = WorkCheck([before])
    assert after.losses or after.outputs
    assert check.fault(after, numerics=choice.changes_numerics) is None
    if device == "cpu" and program in ALSO_ON_THE_CPU:
        as_on_a_gpu(after.facts)
    assert {name: getattr(after.facts.loader, name) for name in patch.loader_settings} == (
        patch.loader_settings
    )
    return patch.diff()[0].decode(), after.facts


@DEVICES
@pytest.mark.parametrize("fix", TUNABLE)
def test_a_fix_mends_its_program(runner, fix, device):
    diff, facts = before_and_after(runner, fix, device, choice := Choice().plus({fix: 2}))
    if diff:
        with pytest.raises(Unfit):  # The run shows that it is made.
            Patch(facts, Sources(), choice)


@DEVICES
@pytest.mark.parametrize(
    ("program", "edits"),
    [
        ("with_trainer", ["dataloader_num_workers=2", "bf16=True"]),
        ("with_lightning", ["8, num_workers=2", 'precision="bf16-mixed"']),
    ],
)
def test_a_library_that_runs_the_loop_takes_its_own_options(runner, program, edits, device):
    choice = Choice().plus({"loader_workers": 2, "mixed_precision": 1})
    diff, facts = before_and_after(runner, program, device, choice)
    assert [each for each in edits if each not in diff] == []
    assert facts.models and "autocast" not in diff


@pytest.mark.parametrize("library", ["trainer", "lightning"])
def test_profile_marks_the_steps_and_the_facts_of_a_librarys_loop(library):
    flags = ["--profiler", "torch", "--steps", "4", "--stop-after-capture"]
    job = [sys.executable, f"with_{library}.py", "cpu"]
    subprocess.run([sys.executable, "-m", "nsysan", "profile", *flags, "--", *job], check=False)
    (trace,) = Path().glob("*.pt.trace.json")
    names = [event.get("name", "") for event in json.loads(trace.read_text())["traceEvents"]]
    assert sum(name.startswith("nsysan.v1 step") for name in names) == 4
    assert any(name.startswith("nsysan.v1! facts") and library in name for name in names)
