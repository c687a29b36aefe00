"""Each edit, from what a run would have found to the text that `git apply` leaves."""

import codecs
import subprocess
from pathlib import Path

import pytest

from nsysan._analysis.fixes.fix import Unfit
from nsysan._base.errors import NsysanError
from nsysan._capture.hook.facts import (
    Facts,
    Line,
    LoaderFacts,
    ModelFacts,
    OptimizerFacts,
    Region,
    Upload,
)
from nsysan._capture.hook.messages import Order
from nsysan._tune.choice import Choice
from nsysan._tune.patch import Patch
from nsysan._tune.source import Sources


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draft(text, *fixes, at=1, end=None, name="train.py", direct=True, wrong=(), **facts):
    """All that the run saw happened on line `at`, to which the last line led."""
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    line = Line(str(Path(name).resolve()), at)
    last = Line(line.path, len(text.splitlines()))
    seen = {
        "uploads": [Upload(line, facts.pop("from_loader", True), True, facts.pop("pinned", False))],
        "regions": [Region(line, facts.pop("last", at), facts.pop("floats", {}))],
        "updates": [Line(line.path, n) for n in facts.pop("updates", [end or last.number])],
        "models": [ModelFacts("net", line, channels_first=True)],
        "optimizers": [OptimizerFacts("Adam", True, line)],
        "loader": LoaderFacts(
            line, direct, "DataLoader", [last], pin_memory=True, iterated_at=line
        ),
        "cache_emptied": [line],
        "compiled_at": line,
        "not_uploaded": 0,
        "files": [line.path],
    }
    true = dict.fromkeys(["cuda", "ampere", "has_losses"], True)
    choice = Choice().plus(dict.fromkeys(fixes, 4))
    return Patch(Facts(**seen | true | facts), Sources(), choice, wrong)


def patched(text, *fixes, name="train.py", **facts):
    diff, _ = draft(text, *fixes, name=name, **facts).diff()
    subprocess.run(["git", "apply"], input=diff, check=True, capture_output=True)
    found = Path(name).read_bytes()
    return found.decode() if isinstance(text, str) else found


def test_a_call_is_measured_in_a_file_whose_lines_end_in_a_bare_return():
    patch = draft("x = 1\ry = DataLoader(d)\r", "loader_workers", at=2)
    assert b"y = DataLoader(d, num_workers=4)" in patch.diff()[0]


@pytest.mark.parametrize(("opening", "closing"), [("", ""), ("\n        ", "\n    ")])
def test_a_call_that_grows_too_long_gets_a_line_for_each_argument(opening, closing):
    name = "d" * 75
    text = f"if x:\n    y = DataLoader({opening}{name}, 8{closing})\n"
    assert patched(text, "loader_workers", at=2) == (
        f"if x:\n    y = DataLoader(\n        {name},\n        8,\n        num_workers=4,\n    )\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("DataLoader(é, 8)", "DataLoader(é, 8, num_workers=4)"),
        ("DataLoader(d, num_workers=args.j)  # j", "DataLoader(d, num_workers=4)  # j"),
        ("DataLoader(d, **kw)", 'DataLoader(d, **{**kw, "num_workers": 4})'),
        ("DataLoader((a + b))", "DataLoader((a + b), num_workers=4)"),
        ("DataLoader(\n  d,  # all\n)", "DataLoader(\n  d,  # all\n  num_workers=4,\n)"),
        ("DataLoader(\n  d\n)", "DataLoader(\n  d,\n  num_workers=4\n)"),
        ("DL(d)", "DL(d, num_workers=4)"),
        ("DataLoader(\n    d,\n)\n", "DataLoader(\n    d,\n    num_workers=4,\n)\n"),
    ],
)
def test_an_argument_is_set_however_the_call_is_written(before, after):
    assert patched(before, "loader_workers") == after


def test_a_setting_is_changed_in_the_call_that_passes_it():
    text = "def make(*, n):\n    return DataLoader(d, num_workers=n)\nmake(n=%d)"
    assert patched(text % 0, "loader_workers", at=2) == text % 4


@pytest.mark.parametrize("first", ["n = 0", "WORKERS = 0"])
def test_a_constant_that_another_loader_may_share_is_left_alone(first):
    text = f"{first}\nDataLoader(d, num_workers={first.split()[0]})"
    assert patched(text, "loader_workers", at=2) == f"{first}\nDataLoader(d, num_workers=4)"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("utf-8", "latin-1").encode("latin-1"),
        lambda text: text.replace("    ", "\t").rstrip().encode(),
    ],
)
def test_a_file_keeps_the_form_that_it_was_saved_in(save):
    before = '# coding: utf-8\nimport os\nif "é":\n    loss = net("é")\n    loss.backward()\n'
    after = (
        '# coding: utf-8\nimport os\nimport torch\n\nif "é":\n'
        '    with torch.autocast("cuda", dtype=torch.bfloat16):\n'
        '        loss = net("é")\n    loss.backward()\n'
    )
    assert patched(save(before), "mixed_precision", at=4, end=5, name='a "b" é.py') == save(after)


def test_autocast_ends_with_the_model_and_hands_on_float32():
    before = 'import torch\ny, unused = net("""a\nb""")\nlog(y)\nf(y).backward()\n'
    floats = {"y": "tensor", "unused": "tensor"}
    assert patched(before, "mixed_precision", at=2, floats=floats) == (
        'import torch\nwith torch.autocast("cuda", dtype=torch.bfloat16):\n'
        '    y, unused = net("""a\nb""")\ny = y.float()\nlog(y)\nf(y).backward()\n'
    )


def test_a_nest_of_outputs_is_cast_unless_only_its_loss_is_read_and_an_object_is_refused():
    text = "import torch\nout = net(x)\nout.%s.backward()\n"
    assert "float" not in patched(
        text % "loss", "mixed_precision", at=2, floats={"out": "nest"}
    ).replace("bfloat", "")
    assert "tree_map_only" in patched(
        text % "logits", "mixed_precision", at=2, floats={"out": "nest"}
    )
    with pytest.raises(Unfit, match="`out` would hand on half precision"):
        draft(text % "logits", "mixed_precision", at=2, floats={"out": "object"})


def test_an_attribute_of_self_is_cast_by_itself():
    text = "def run(self):\n    self.loss = net(x)\n    self.loss.backward()"
    floats = {"self": "object", "self.loss": "tensor"}
    assert "self.loss = self.loss.float()" in patched(text, "mixed_precision", at=2, floats=floats)


@pytest.mark.parametrize("line", ["return net(x)", "results.append(net(x))"])
def test_outputs_without_a_name_could_not_be_cast_back(line):
    with pytest.raises(Unfit, match="half precision"):
        draft(f"def run():\n    {line}\nrun()", "mixed_precision", at=2)


def test_numerics_stay_where_untouched_runs_do_not_repeat():
    with pytest.raises(Unfit, match="could not be checked"):
        draft("o = Adam(p)", "fused_optimizer", losses_repeat=False)


def test_autocast_never_holds_an_update():
    before = "import torch\ny = net(x)\nother.step()\nloss = net(y)\nloss.backward()\n"
    assert "\nother.step()" in patched(before, "mixed_precision", at=2, last=4)


def test_autocast_goes_inside_one_that_the_program_has_turned_off():
    before = "import torch\nwith ctx:\n    loss = net(x)\nloss.backward()\n"
    assert "with ctx:\n    with torch.autocast(" in patched(before, "mixed_precision", at=3, end=4)


def test_a_loader_under_an_alias_is_told_from_the_call_around_it():
    text = "from torch.utils.data import DataLoader as DL\nfor x in tqdm(DL(data%s)): pass"
    assert patched(text % "", "loader_workers", at=2) == text % ", num_workers=4"


def test_a_tensor_with_cpu_in_its_name_is_still_uploaded():
    assert patched("x_cpu.to(d)", "pinned_async_copy") == "x_cpu.to(d, non_blocking=True)"


def test_a_method_whose_name_ends_in_step_is_no_update():
    before = "import torch\nloss = self.shared_step(x)\nloss.backward()\n"
    assert "\n    loss = self.shared_step(x)\n" in patched(before, "mixed_precision", at=2, end=3)


def test_an_update_is_known_from_the_run_whatever_its_name():
    before = "import torch\ny = net(x)\nlearn(y)\nloss = net(y)\nloss.backward()\n"
    assert "\nlearn(y)" in patched(before, "mixed_precision", at=2, last=4, updates=[3, 5])


def test_an_optimizer_under_an_alias_is_fused():
    text = "from torch.optim import Adam as A\no = A(p%s)"
    assert patched(text % "", "fused_optimizer", at=2) == text % ", fused=True"


def test_the_programs_own_option_comes_first_until_it_proves_wrong():
    text, own = "DataLoader(d)", {"counts": ["--num_workers", "--epochs"]}
    made = draft(text, "loader_workers", **own)
    assert made.order(Order(command=["train"])).command == ["train", "--num_workers", "4"]
    assert (made.diff()[0], made.loader_settings) == (b"", {"num_workers": 4})
    assert "num_workers=4" in patched(text, "loader_workers", wrong=made.guesses, **own)


@pytest.mark.parametrize(
    ("call", "via", "option"),
    [
        ("transformers import TrainingArguments", "transformers/trainer.py", "bf16=True"),
        ("lightning.pytorch import Trainer", "lightning/pytorch/x.py", 'precision="bf16-mixed"'),
    ],
)
def test_a_library_that_runs_the_loop_is_given_its_option(call, via, option):
    text = f"from {call} as T\nT(%s)\ntrain()"
    assert patched(text % "", "mixed_precision", via=[via], regions=[]) == text % option


def test_only_the_metrics_that_check_their_arguments_are_told_not_to():
    text = "import torchmetrics as t\nt.MetricCollection([t.Accuracy(**task%s), t.MeanMetric()])"
    after = patched(text % "", "remove_sync", checked_metrics=["MulticlassAccuracy"])
    assert after == text % ", validate_args=False"


def test_a_hazard_does_not_hold_against_the_programs_own_option():
    facts = {"switches": ["--channels-last"], "uses": ["flat_weights"]}
    own = draft("opt = Adam()", "channels_last", **facts)
    assert own.arguments == ["--channels-last"]
    with pytest.raises(Unfit, match="save_file"):
        draft("opt = Adam()", "channels_last", wrong=own.guesses, **facts)


def test_a_compile_of_the_programs_own_gets_graphs_unless_it_has_a_mode():
    text = "net = torch.compile(net%s)"
    assert patched(text % "", "model_graphs", compiled=True) == text % ', mode="reduce-overhead"'
    with pytest.raises(Unfit, match="its own `mode`"):
        draft(text % ", mode=m", "model_graphs", compiled=True)


def test_torch_is_not_imported_ahead_of_what_the_program_sets_for_it():
    before = "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch.nn\no = Adam(p)\n"
    assert patched(before, "tf32", at=4).count("import") == 2


def test_a_file_that_is_saved_during_the_search_ends_it():
    (file := Path("train.py").resolve()).write_text("a = 1\n")
    (sources := Sources()).read([str(file)])
    file.touch()
    sources.check()
    file.write_text("a = 2\n")
    assert sources[str(file)].content == b"a = 1\n"
    with pytest.raises(NsysanError, match=r"train\.py was changed during the search"):
        sources.check()


def test_without_an_optimizer_settings_go_before_the_loop():
    loop = "for epoch in epochs:\n    train()\n"
    assert patched(loop, "compile", at=2, optimizers=[]) == f"net.compile()\n{loop}"


def test_settings_go_before_the_optimizer():
    fixes = "tf32", "channels_last", "compile", "model_graphs", "fused_optimizer"
    assert patched('"""Doc."""\no = Adam(p, foreach=True)\n', *fixes, at=2) == (
        '"""Doc."""\nimport torch\n\ntorch.set_float32_matmul_precision("high")\n'
        "net.to(memory_format=torch.channels_last)\n"
        'net.compile(mode="reduce-overhead")\no = Adam(p, foreach=False, fused=True)\n'
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("for x in tqdm(d): x.to(dev)", "for x in tqdm(CudaPrefetcher(d, dev)): x.to(dev)"),
        (
            "for i, x in enumerate(d): x.cuda()",
            "for i, x in enumerate(CudaPrefetcher(d)): x.cuda()",
        ),
    ],
)
def test_the_prefetcher_wraps_what_the_loop_iterates(before, after):
    assert patched(before, "copy_stream") == f"from speedups import CudaPrefetcher\n\n{after}"


@pytest.mark.parametrize(
    ("use", "fits"),
    [
        ("seen += y[:4].numpy()", False),
        ("plt.imshow(x[0])", False),
        ("seen += y.cpu().numpy()", True),
        ("np.save(f'{n}', np.ones(len(y)))", True),
        ("np.save(f'{n}', seen)", True),
    ],
)
def test_a_batch_stays_on_the_host_if_numpy_may_get_it_later(use, fits):
    text = f"for n, (x, y) in enumerate(loader):\n    if n == 999:\n        {use}\n"
    if fits:
        assert "CudaPrefetcher(loader)" in patched(text, "copy_stream")
    else:
        with pytest.raises(Unfit, match=":3 needs a part of the batch"):
            patched(text, "copy_stream")


def test_uploads_stop_blocking():
    assert patched("x, y = x.to(d), y.cuda()", "pinned_async_copy") == (
        "x, y = x.to(d, non_blocking=True), y.cuda(non_blocking=True)"
    )


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ('x, y = x.to(d), y.to("cpu")', {}),
        ('def move(x, d): return x.to(d)\nmove(out, "cpu")', {}),
        ("x = buffer.to(d)", {"pinned": True, "from_loader": False}),
    ],
)
def test_a_copy_that_could_race_goes_on_blocking(text, facts):
    with pytest.raises(Unfit):
        draft(text, "pinned_async_copy", **facts)


@pytest.mark.parametrize(
    ("before", "at", "after"),
    [
        ("f()\ntorch.cuda.empty_cache()\n", 2, "f()\n"),
        ("if n:\n    empty_cache()\n", 2, "if n:\n    pass\n"),
    ],
)
def test_empty_cache_is_removed(before, at, after):
    assert patched(before, "keep_allocator_cache", at=at) == after


def test_a_loader_that_a_library_makes_is_switched_but_not_patched():
    made = draft("trainer.train()", "loader_workers", direct=False)
    assert made.order(Order()).loader_arguments == {"num_workers": 4}
    assert made.diff()[0] == b""
    assert [(each.location, each.in_patch) for each in made.changes] == [("train.py:1", False)]
