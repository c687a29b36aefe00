"""Real processes. Those with torch are few, as each costs seconds."""

import ast
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from capture.running import heed_signals

from nsysan._capture.launch import Launcher, Permissions
from nsysan._tune import inside
from nsysan._tune.draft import Choice, Job
from nsysan._tune.inside.messages import Order
from nsysan._tune.judge import WorkCheck
from nsysan._tune.runs import RunFailed, Runner, TimedOut
from nsysan._tune.switches import make_draft

PROGRAMS = Path(__file__).parent / "programs"
TUNE = [sys.executable, "-m", "nsysan", "tune", "--python", sys.executable, "train.py"]


@pytest.fixture(autouse=True)
def _beside_the_program(tmp_path, monkeypatch):
    shutil.copy(PROGRAMS / "train.py", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runner():
    with ExitStack() as stack:
        yield lambda *arguments: Runner(
            [sys.executable, *arguments], stack.enter_context(Launcher(Permissions()))
        )


def survivors():
    """The job leaves a `sleep` in a session of its own."""
    here = (each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(Path.cwd()))
    return [each for each in here if each.pid != os.getpid()]


def test_a_trial_needs_only_the_standard_library_and_the_grammar_of_python_3_9():
    imported = set()
    for file in Path(inside.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "pickle" in imported
    assert imported <= sys.stdlib_module_names


def test_edits_run_as_if_they_were_on_disk(runner):
    script = (
        "import inspect, sys, part\n"
        "seen = __name__, __file__, __spec__, sys.argv, sys.path, inspect.getsource(part.f)\n"
        "print(seen)\n"
    )
    edited = {"job.py": script, "part.py": "\ndef f(): return 2\n"}
    for name in edited:
        Path(name).write_text("raise SystemExit(3)\n")
    job = runner("job.py", "--flag")
    sources = {str(Path(name).resolve()): text.encode() for name, text in edited.items()}
    overlaid = job.complete(job.command, Order(sources=sources), 30)
    assert Path("part.py").read_text() == "raise SystemExit(3)\n"
    assert not Path("__pycache__").exists()
    for name, text in edited.items():
        Path(name).write_text(text)
    assert overlaid == subprocess.check_output(job.command, text=True).strip()


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("raise ValueError('no data')", "crashed: ValueError: no data"),
        ("raise RuntimeError('CUDA out of memory. Tried')", "ran out of memory"),
        ("import os; os.abort()", "killed by signal 6"),
        ("pass", "ended without a step"),
        ("import time; time.sleep(60)", "hung"),
    ],
)
def test_a_run_that_fails_says_how(runner, code, said):
    with pytest.raises(RunFailed, match=said) as failure:
        runner("-c", code).time(Order(), 0.5 if said == "hung" else 30)
    assert isinstance(failure.value, TimedOut) == (said == "hung")


@pytest.mark.slow
def test_tune_finds_workers_and_its_patch_is_as_fast_as_its_last_rung(runner):
    before = Path("train.py").read_text()
    done = subprocess.run(
        [*TUNE, "--json", "--", "--key", "hf_Made9"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    first, *_, last = (rung for rung in result["rungs"] if rung["kept"])
    assert (first["fixes"], last["fixes"]) == ([], ["loader_workers"])
    assert first["steps_per_s"] < 25 < last["steps_per_s"]  # two samples sleep for 40 ms
    assert "random_stream" in [warning["id"] for warning in result["warnings"]]
    assert Path("train.py").read_text() == before
    assert (result["isolation"], Path("started").exists()) == ("overlay", False)
    assert "hf_Made" not in done.stdout + done.stderr + Path("train.tune.html").read_text()
    assert Path("train.patch").stat().st_mode & 0o777 == 0o600
    assert not survivors()

    subprocess.run(["git", "apply", result["patch"]], check=True)
    report = runner("train.py").time(Order(steps=40), 120)
    assert f"num_workers={report.loader.workers}" in result["diff"]
    assert report.rate > 25


@pytest.mark.slow
def test_workers_that_change_the_data_fail_the_check_and_autocast_passes_it(runner):
    job = runner("train.py", "stateful")
    first = job.time(Order(surveyed=True), 120)
    known, check = Job(first.survey, first.loader, [], False, True), WorkCheck([first])

    def trial(*fixes):
        return job.time(make_draft(known, Choice(frozenset(fixes), 2)).order(Order(steps=2)), 120)

    assert "batches differ" in check.fault(trial("loader_workers"), numerics=False)
    rounded = trial("mixed_precision", "fused_optimizer")
    assert rounded.losses != first.losses
    assert check.fault(rounded, numerics=True) is None


@pytest.mark.slow
def test_a_model_of_torchs_own_is_compiled_and_its_graphs_are_cached_apart(runner):
    Path("stock.py").write_text(
        "import functools, os, sys, torch\n"
        "def note(graph, inputs):\n"
        "    with open(sys.argv[1], 'a') as file:\n"
        "        print(os.environ['TORCH_COMPILE_CACHE_KEY_TAG'], file=file)\n"
        "    return graph\n"
        "torch.compile = functools.partial(torch.compile, backend=note)\n"
        "net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.01)\n"
        "while True:\n"
        "    loss = net(torch.ones(4)).sum()\n"
        "    loss.backward()\n"
        "    optimizer.step()\n"
    )
    job = runner("stock.py")
    job.command.append(str(graphs := job.folder / "graphs"))
    known = Job(job.time(Order(surveyed=True), 120).survey, None, [], False, True)
    for fixes in ({"compile"}, {"compile", "mixed_precision"}):
        job.time(make_draft(known, Choice(frozenset(fixes))).order(Order(steps=2)), 120)
    assert len(set(graphs.read_text().split())) == 2
    assert known.survey.models[0].stock  # Later releases of PyTorch compile it in any case.


@pytest.mark.slow
def test_tv_tensors_keep_their_class_in_a_survey(runner):
    Path("boxes.py").write_text(
        "import torch\n"
        "from torchvision.tv_tensors import BoundingBoxes\n"
        "boxes = BoundingBoxes([[0, 0, 1, 1]], format='XYXY', canvas_size=(4, 4))\n"
        "for x in torch.utils.data.DataLoader(range(10**6)):\n"
        "    boxes.to('cpu', torch.float64).canvas_size\n"
    )
    assert runner("boxes.py").time(Order(surveyed=True), 120).survey


@pytest.mark.slow
def test_a_scripted_model_is_surveyed(runner):
    Path("scripted.py").write_text(
        "import torch\n"
        "net = torch.jit.script(torch.nn.Linear(4, 4))\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.01)\n"
        "while True:\n"
        "    net(torch.ones(4)).sum().backward()\n"
        "    optimizer.step()\n"
    )
    (model,) = runner("scripted.py").time(Order(surveyed=True), 120).survey.models
    assert (model.name, model.stock) == ("net", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "slowest_ms", "fastest_ms"),
    [
        # Two workers need 100 ms a batch. Their queue, which fills in step 0, would hide that.
        (["--batches", "999", "--batch-ms", "100", "--step-ms", "45"], 90, 50),
        # An epoch is 10 steps of 20 ms, 200 ms for its workers to start, and 1 s of validation.
        (["--batches", "10", "--start-ms", "200", "--step-ms", "20"], 100, 40),
    ],
)
def test_a_step_is_timed_as_a_long_run_would_have_it(runner, arguments, slowest_ms, fastest_ms):
    report = runner(str(PROGRAMS / "sleeper.py"), *arguments).time(Order(steps=6), 120)
    assert fastest_ms <= 1000 / report.rate < slowest_ms


@pytest.mark.slow
def test_ctrl_c_reports_what_is_known_and_leaves_nothing_running():
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*TUNE, "--", "hang"], stdout=pipe, stderr=pipe, text=True, preexec_fn=heed_signals
    ) as tune:
        next(line for line in tune.stderr if "as it is" in line)
        with pytest.raises(subprocess.TimeoutExpired):
            tune.wait(3)
        tune.send_signal(signal.SIGINT)
        shown = tune.communicate(timeout=60)[0]
    assert tune.returncode == 130
    assert "interrupted" in shown and "as it is" in shown
    assert not survivors()
    assert not Path("train.patch").exists()
