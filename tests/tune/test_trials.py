"""Real processes. Those with torch are few, as each costs seconds."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from capture.running import heed_signals

from nsysan._capture.hook.messages import Order
from nsysan._tune.choice import Choice
from nsysan._tune.judge import WorkCheck
from nsysan._tune.patch import Patch
from nsysan._tune.runs import RunFailed, TimedOut
from nsysan._tune.source import Sources
from nsysan._tune.trials import Trials

PROGRAMS = Path(__file__).parent / "programs"
TUNE = [sys.executable, "-m", "nsysan", "tune", "--python", sys.executable, "train.py"]


@pytest.fixture(autouse=True)
def _beside_the_program(tmp_path, monkeypatch):
    shutil.copy(PROGRAMS / "train.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def order(*arguments, **fields):
    return Order(command=[sys.executable, *arguments], **fields)


def edited(facts, base, *fixes):
    return Patch(facts, Sources(), Choice().plus(dict.fromkeys(fixes, 2))).order(base)


def survivors():
    """The job leaves a `sleep` in a session of its own."""
    here = (each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(Path.cwd()))
    return [each for each in here if each.pid != os.getpid()]


def test_edits_run_as_if_they_were_on_disk(runner):
    script = (
        "import inspect, sys, part\n"
        "seen = __name__, __file__, __spec__, sys.argv, sys.path, inspect.getsource(part.f)\n"
        "print(seen)\n"
    )
    edited = {"job.py": script, "part.py": "\ndef f(): return 2\n"}
    for name in edited:
        Path(name).write_text("raise SystemExit(3)\n")
    sources = {str(Path(name).resolve()): text for name, text in edited.items()}
    overlaid = runner.complete(job := order("job.py", "--flag", sources=sources), 30)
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
        runner.time(order("-c", code), 0.5 if said == "hung" else 30)
    assert isinstance(failure.value, TimedOut) == (said == "hung")


@pytest.mark.slow
def test_tune_finds_workers_and_its_patch_is_as_fast_as_its_last_rung(request):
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
    report = request.getfixturevalue("runner").time(order("train.py", steps=40), 120)
    assert f"num_workers={report.facts.loader.num_workers}" in result["diff"]
    assert report.rate > 25


@pytest.mark.slow
def test_workers_that_change_the_data_fail_the_check_and_autocast_passes_it(runner):
    first = runner.time(order("train.py", "stateful", finds_lines=True), 120)
    check = WorkCheck([first])
    assert first.facts.loader.holds == "state that changes, `dataset.served`"
    first.facts.loader.holds = None  # as for state that the hook cannot see

    def trial(*fixes):
        return runner.time(edited(first.facts, order("train.py", "stateful", steps=2), *fixes), 120)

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
    job = "stock.py", str(graphs := runner.folder / "graphs")
    facts = runner.time(order(*job, finds_lines=True), 120).facts
    for fixes in ({"compile"}, {"compile", "mixed_precision"}):
        runner.time(edited(facts, order(*job, steps=2), *fixes), 120)
    assert len(set(graphs.read_text().split())) == 2
    assert facts.models[0].stock  # Later releases of PyTorch compile it in any case.


@pytest.mark.slow
def test_tv_tensors_keep_their_class_while_lines_are_found(runner):
    Path("boxes.py").write_text(
        "import torch\n"
        "from torchvision.tv_tensors import BoundingBoxes\n"
        "boxes = BoundingBoxes([[0, 0, 1, 1]], format='XYXY', canvas_size=(4, 4))\n"
        "for x in torch.utils.data.DataLoader(range(10**6)):\n"
        "    boxes.to('cpu', torch.float64).canvas_size\n"
    )
    assert runner.time(order("boxes.py", finds_lines=True), 120).steps


@pytest.mark.slow
def test_a_scripted_model_is_described(runner):
    Path("scripted.py").write_text(
        "import torch\n"
        "net = torch.jit.script(torch.nn.Linear(4, 4))\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.01)\n"
        "while True:\n"
        "    net(torch.ones(4)).sum().backward()\n"
        "    optimizer.step()\n"
    )
    (model,) = runner.time(order("scripted.py", finds_lines=True), 120).facts.models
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
    report = runner.time(order(str(PROGRAMS / "sleeper.py"), *arguments, steps=6), 120)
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


@pytest.mark.slow
def test_an_option_that_does_not_reach_the_loader_gives_way_to_an_edit_and_one_that_does_is_kept():
    def tuned(workers):
        parse = "import argparse; p = argparse.ArgumentParser()\n"
        parse += "p.add_argument('--workers', type=int, default=0)"
        text = (PROGRAMS / "train.py").read_text().replace("shuffle=True", f"num_workers={workers}")
        Path("train.py").write_text(
            text.replace("\nFAULT =", f"\n{parse}; a = p.parse_args()\nFAULT =")
        )
        return json.loads(subprocess.check_output([*TUNE, "--json"]))

    heeded, ignored = tuned("a.workers"), tuned("0")
    assert (heeded["arguments"][0], heeded["patch"]) == ("--workers", None)
    assert (ignored["arguments"], "+    loader" in ignored["diff"]) == ([], True)


@pytest.mark.slow
def test_a_save_during_the_search_gives_a_message_and_no_patch():
    with subprocess.Popen(TUNE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tune:
        next(line for line in tune.stderr if "as it is" in line)
        Path("train.py").write_text("# a note\n" + Path("train.py").read_text())
        assert "train.py was changed during the search" in tune.stderr.read()
    assert (tune.returncode, Path("train.patch").exists()) == (2, False)


@pytest.mark.slow
def test_other_dropout_masks_pass_the_check_and_other_weights_do_not(runner):
    Path("drops.py").write_text(
        "import torch\n"
        "net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.7))\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=1e-5)\n"
        "while True:\n"
        "    optimizer.zero_grad()\n"
        "    y = net(torch.ones(4))\n"
        "    changed = y.grad_fn.name() == 'ToCopyBackward0'\n"
        "    torch.rand(int(changed))\n"
        "    (y.square().sum() * (1 + changed * len(__import__('sys').argv[1]))).backward()\n"
        "    optimizer.step()\n"
    )

    def trial(fault):
        trials = Trials(runner, [sys.executable, "drops.py", fault], 600, None, said.append)
        trials.begin()
        trials.time(Choice().plus({"mixed_precision": 1}))

    said = []
    trial("")
    assert "without dropout" in said[-1]
    with pytest.raises(RunFailed, match=r"where 5\.0% is allowed"):
        trial("x")


LATE_COMPILE = """\
import time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
compiled = torch.compile(lambda x: x * 2, backend=lambda graph, _: time.sleep(3) or graph)
for step in range(10**6):
    loss = model(torch.ones(4)).sum()
    loss.backward()
    optimizer.step()
    if step == 9:
        compiled(torch.ones(4))
    model.eval()(torch.ones(4))
"""


@pytest.mark.slow
def test_a_late_compile_is_not_timed_and_a_call_after_the_update_is_no_forward_pass(runner):
    Path("job.py").write_text(LATE_COMPILE)
    assert runner.time(order("job.py", steps=20), 120).skipped > 9
    regions = runner.time(order("job.py", finds_lines=True), 120).facts.regions
    assert [(each.start.number, each.end) for each in regions] == [(6, 6)]


UPLOADS = """\
import torch
torch.Tensor.is_cuda = property(lambda tensor: tensor.is_meta)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for n, x in enumerate(torch.utils.data.DataLoader(torch.randn(99, 2))):
    torch.ones(2).to("meta")
    if n % 500 == 0:
        torch.ones(2).to("meta")
    model(x).sum().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_an_upload_of_one_step_alone_is_not_the_loops(runner):
    Path("job.py").write_text(UPLOADS)
    order = Order(command=[sys.executable, "job.py"], finds_lines=True, steps=2)
    assert [each.line.number for each in runner.time(order, 300).facts.uploads] == [6]


CASTS = """\
import torch
torch.Tensor.is_cuda = property(lambda tensor: tensor.is_meta)
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], 0.1)
def upload(x):
    x.double().view(-1).to("meta")
data = torch.utils.data.TensorDataset(torch.ones(99), torch.ones(99), torch.ones(99))
for x, y, z in torch.utils.data.DataLoader(data, 2):
    upload(x)
    y.long().to("meta"), z.long()
    weight.sum().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_a_part_of_a_batch_counts_as_uploaded_after_a_cast_and_in_a_callee(runner):
    Path("job.py").write_text(CASTS)
    facts = runner.time(order("job.py", finds_lines=True, steps=2), 120).facts
    assert [(each.line.number, each.from_loader) for each in facts.uploads] == [
        (6, True),
        (10, True),
    ]
    assert (facts.not_uploaded, [line.number for line in facts.uploaders]) == (1, [9])


SLOW_TO_VALIDATE = """\
import time, torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = torch.utils.data.DataLoader(torch.ones(10, 1))
while True:
    for x in loader:
        time.sleep(0.01)
        model(x).sum().backward()
        optimizer.step()
    model.eval()
    time.sleep(1)
"""


@pytest.mark.slow
def test_long_validation_shortens_the_time_that_is_timed(runner):
    Path("job.py").write_text(SLOW_TO_VALIDATE)
    report = runner.time(order("job.py", steps=5, seconds=2), 120)
    assert report.seconds >= 0.5 and len(report.pauses) <= 6


@pytest.mark.slow
def test_a_validation_is_timed_once_however_often_it_is_asked_for(runner):
    Path("job.py").write_text(SLOW_TO_VALIDATE)
    trials = Trials(runner, [sys.executable, "job.py"], 600, None, print)
    trials.begin()
    first, count = trials.pauses(Choice(), 1), trials.count
    assert first[0][1] >= 1
    assert (trials.pauses(Choice(), 1), trials.count) == (first, count)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_run_shows_whether_its_steps_draw_random_numbers(runner, rate):
    Path("job.py").write_text(UPLOADS.replace("model(x)", f"torch.dropout(model(x), {rate}, True)"))
    assert runner.time(order("job.py", finds_lines=True), 120).facts.draws == bool(rate)
