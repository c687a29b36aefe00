"""The hook in an unedited script, under the real nsys. It needs no GPU."""

import signal
import subprocess
import sys
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from capture.running import PROGRAMS, TRAIN, line_of, query, read_marks

from nsysan._base.units import figure

pytestmark = pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")

JOB = {name: (PROGRAMS / name).read_text() for name in ("train.py", "own_capture.py")}
PYTHON = ("--python", sys.executable)
SCRIPT = (*PYTHON, "--steps", "20", "train.py")
EVERYDAY = ("--workers", "2", "--start-method", "fork", "--stalls")
DEFAULT_STEPS = list(range(10, 30))
GRACEFUL = """
import signal, time, torch
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
for n, _ in enumerate(torch.utils.data.DataLoader(range(40))):
    if n == 15:
        print("ready", flush=True)
        while not heard:
            time.sleep(0.05)
time.sleep(1)
print("finished")
"""


EVALUATES = """
import itertools, time, torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters())
with torch.no_grad():
    for batch in torch.utils.data.DataLoader(range(10**9)):
        time.sleep(0.01)
"""


QUEUED = """
import signal, subprocess, time, torch
print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
for batch in torch.utils.data.DataLoader(range(10**9), num_workers=2, prefetch_factor=8):
    time.sleep(0.05)
    if heard:  # as Lightning does
        time.sleep(0.5)
        break
print("left in order")
"""


def alone(*arguments):
    """What the job prints without nsys."""
    return subprocess.check_output([sys.executable, TRAIN, *arguments], text=True)


def without_syncs(kinds):
    """A GPU adds blocking copies."""
    return [kind for kind in kinds if kind != "sync"]


def recorded_the_end(run):
    """Whether the trace holds the sleep that follows the job's loop."""
    (trace,) = run.folder.glob("*.sqlite")
    first = run.marks("fetch")[0]
    sleeps = query(
        trace,
        "SELECT end - start FROM OSRT_API JOIN StringIds ON id = nameId WHERE value LIKE '%sleep' "
        f"AND globalTid >> 24 & 0xFFFFFF = {first.pid} AND start > {first.start}",
    )
    return any(length >= 0.123e9 for (length,) in sleeps)


@pytest.fixture(scope="module")
def other_python(tmp_path_factory):
    """An environment with torch and a sitecustomize of its own, but neither nsysan nor nvtx."""
    folder = tmp_path_factory.mktemp("other")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for entry in Path(find_spec("torch").origin).parents[1].iterdir():
        if not any(word in entry.name for word in ("nsysan", "nvtx", ".pth", "sitecustomize")):
            (site / entry.name).symlink_to(entry)
    (site / "sitecustomize.py").write_text(
        "import importlib.util, os, sys\n"
        "sys.path[:] = [p for p in sys.path if not os.path.isdir(p + '/nsysan')]  # PYTHONPATH\n"
        "print('theirs ran:', *map(importlib.util.find_spec, ('nsysan', 'nvtx')), file=sys.stderr)"
    )
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def everyday(start, other_python):
    run = start("--python", other_python, "--steps", "20", "train.py", "--", *EVERYDAY, files=JOB)
    run.expected = alone(*EVERYDAY)
    return run.finish()


def test_ten_steps_are_skipped_and_twenty_captured_across_epochs(everyday):
    assert list(everyday.captured()) == DEFAULT_STEPS
    (capture,) = everyday.marks("capture")
    assert capture.fields == {"warmup": 10, "steps": 20, "source": "dataloader"}
    assert everyday.marks("note") == everyday.marks("startup") == []


def test_recording_ends_with_the_last_step(everyday):
    assert not recorded_the_end(everyday)


def test_parts_of_a_step_are_marked_in_order(everyday):
    parts = without_syncs(everyday.captured()[12])
    assert parts == ["fetch", "backward", "optimizer", "save", "empty_cache"]
    assert sum(mark.fields == {"generation": 0} for mark in everyday.marks("gc")) >= 20


@pytest.mark.parametrize(
    ("kind", "call", "comment"),
    [
        ("sync", "loss.item()", "item"),
        ("save", "torch.save", "save"),
        ("empty_cache", "empty_cache()", "empty_cache"),
    ],
)
def test_stalls_name_the_users_line(everyday, kind, call, comment):
    fields = {"call": call, "file": "train.py", "line": line_of(comment)}
    assert sum(mark.fields == fields for mark in everyday.marks(kind)) >= 20


def test_loader_is_described(everyday):
    (loader,) = everyday.marks("loader")
    place = {"id": 0, "file": "train.py", "line": line_of("loader")}
    settings = {"num_workers": 2, "pin_memory": False, "prefetch_factor": 2, "batch_size": 4}
    data = {"persistent_workers": False, "iterable": False, "samples": 32}
    assert loader.fields == place | settings | data


def test_forked_workers_are_sampled(everyday):
    busiest = max(everyday.marks("worker_stack"), key=lambda mark: mark.fields["samples"])
    assert busiest.fields["stack"][0] == ["__getitem__", "train.py", line_of("decode"), True]


def test_loop_is_sampled_without_the_hooks_own_frames(everyday):
    stacks = [mark.fields["stack"] for mark in everyday.marks("stack")]
    loops = [stack for stack in stacks if stack[-1][:2] == ["<module>", "train.py"]]
    assert any(["main", "train.py", line_of("loop"), True] in stack for stack in loops)
    assert "wrapper" not in {frame[0] for stack in loops for frame in stack if frame[3]}
    assert "importlib_bootstrap_like" not in str(stacks)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_are_sampled(profile, method):
    job = ("--workers", "1", "--start-method", method, "--stalls", "--batches", "40")
    run = profile(*SCRIPT, "--", *job, "--epochs", "1", files=JOB)
    stacks = run.marks("worker_stack")
    assert "could not start" not in run.err
    assert stacks[0].fields["stack"][0] == ["__getitem__", "train.py", line_of("decode"), True]


def test_forked_workers_mark_nothing(everyday):
    assert len({mark.pid for mark in everyday.marks() if mark.kind != "record"}) == 1


def test_other_environment_needs_neither_nsysan_nor_nvtx_and_keeps_its_sitecustomize(everyday):
    assert "theirs ran: None None" in everyday.err


def test_job_runs_on_to_the_same_result(everyday):
    assert everyday.out.startswith(everyday.expected)


@pytest.mark.gpu
def test_blocking_copies_are_marked_and_the_hook_adds_no_sync(everyday):
    assert everyday.code == 0
    assert ".to(...)" in {mark.fields["call"] for mark in everyday.marks("sync")}
    steps = everyday.marks("step")
    calls = query(
        everyday.folder / "train.sqlite",
        "SELECT value FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId WHERE value "
        f"LIKE '%Synchronize%' AND start BETWEEN {steps[0].start} AND {steps[-1].end}",
    )
    # The job's own: two uploads, one .item() and four tensors saved.
    assert len(calls) == 7 * 20


@pytest.fixture(scope="module")
def module_run(profile):
    job = ("--accumulate", "2", "--validate", "--workers", "1", "--start-method", "spawn")
    command = (sys.executable, "-m", "package.train", *job, "--epochs", "10000000")
    files = {"package/train.py": JOB["train.py"]}
    options = ("--warmup", "2", "--steps", "5", "--stop-after-capture")
    return profile(*options, "--", *command, files=files)


def test_python_dash_m_is_named_after_the_module(module_run):
    assert "package.train.sqlite" in module_run.files
    assert {mark.fields["file"] for mark in module_run.marks("loader")} == {"package/train.py"}


def test_accumulated_batches_make_one_step_and_validation_makes_none(module_run):
    steps = module_run.captured()
    assert list(steps) == [2, 3, 4, 5, 6]
    assert without_syncs(steps[5]) == ["fetch", "backward", "fetch", "backward", "optimizer"]
    starts = {mark.fields["n"]: mark.start for mark in module_run.marks("step")}
    validation = [mark for mark in module_run.marks("fetch") if mark.fields["loader"] == 1]
    assert len(validation) >= 3
    assert all(starts[3] < mark.start < starts[4] for mark in validation)


def test_spawned_workers_mark_no_steps_or_fetches(module_run):
    assert len({m.pid for m in module_run.marks() if m.kind in ("step", "fetch")}) == 1


def test_stop_after_capture_ends_a_long_job_without_calling_it_a_failure(module_run):
    assert "Ending the job" in module_run.err
    assert "total:" not in module_run.out
    assert module_run.code != 1, module_run.err


def test_optimizer_that_is_never_stepped_leaves_fetches_as_steps_for_a_second(profile):
    run = profile(*PYTHON, "--stop-after-capture", "job.py", files={"job.py": EVALUATES})
    steps = run.marks("step")
    assert "Ending the job in 5 s, unless it begins to train" in run.err
    assert 20 <= len(steps) <= 100
    assert steps[-1].end - steps[0].start > 0.99e9


@pytest.fixture(scope="module")
def queued(profile):
    return profile(*PYTHON, "--stop-after-capture", "job.py", files={"job.py": QUEUED})


def test_capture_outlasts_the_queue_of_the_workers_three_times(queued):
    assert list(queued.captured()) == list(range(10, 10 + 3 * 16))


def test_stopped_job_keeps_its_workers_to_its_end_and_leaves_no_child(queued):
    child, last_words = queued.out.splitlines()[:2]
    assert last_words == "left in order"
    assert "Traceback" not in queued.err
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(child)).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("job", [(), ("--own-capture",)], ids=["hook", "own capture"])
def test_speed_without_a_profiler_goes_into_the_trace(profile, job):
    options = ("--calibrate", "--stop-after-capture")
    run = profile(*options, *SCRIPT, "--", *job, "--epochs", "10000000", files=JOB)
    (mark,) = run.marks("calibration")
    assert f"{figure(mark.fields['steps_per_s'])} steps/s without a profiler" in run.err


def test_torch_profiler_gives_the_same_steps_marks_and_lines(profile, everyday):
    run = profile("--profiler", "torch", *SCRIPT, "--", *EVERYDAY, files=JOB)
    assert run.out.startswith(everyday.expected)
    assert run.captured() == everyday.captured()
    for kind in ("loader", "capture", "sync", "save"):
        ours, theirs = ({str(mark.fields) for mark in each.marks(kind)} for each in (run, everyday))
        assert ours == theirs != set()
    assert "nsys costs less, and adds" in run.err


def test_torch_profiler_writes_a_file_for_each_rank_and_ends_the_job(profile):
    launch = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone")
    job = ("--local-addr=127.0.0.1", "train.py", "--epochs", "10000000")
    options = ("--profiler", "torch", "--stop-after-capture")
    run = profile(*options, "--", *launch, *job, files=JOB, env={"GLOO_SOCKET_IFNAME": "lo"})
    for name in ("train.pt.trace.json", "train.rank1.pt.trace.json"):
        steps = [mark for mark in read_marks(run.folder / name) if mark.kind == "step"]
        assert [step.fields["n"] for step in steps] == DEFAULT_STEPS


def test_torch_profiler_stands_aside_for_the_programs_own(profile):
    job = (
        "import torch\n"
        "for n, x in enumerate(torch.utils.data.DataLoader(range(40))):\n"
        "    if n == 15:\n"
        "        with torch.profiler.profile() as theirs:\n"
        "            x + 1\n"
        "print('aten::add' in str(theirs.events()))"
    )
    run = profile("--profiler", "torch", *SCRIPT, files={"train.py": job})
    assert run.out.startswith("True\n")
    assert "stands aside" in run.err
    assert list(run.captured()) == list(range(10, 16))


def test_each_rank_under_torchrun_has_all_its_steps(profile):
    launch = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone")
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    run = profile("--", *launch, "--local-addr=127.0.0.1", "train.py", files=JOB, env=env)
    steps = {}
    for mark in run.marks("step"):
        steps.setdefault(mark.pid, []).append(mark.fields["n"])
    assert list(steps.values()) == [DEFAULT_STEPS, DEFAULT_STEPS], run.err
    assert run.out.count("total:") == 2
    assert run.err.count("Captured 20 steps") == 1
    assert not recorded_the_end(run)


def test_compiled_job_has_the_same_graphs_breaks_and_result(start):
    run = start(*SCRIPT, "--", "--compile", "eager", files=JOB)
    expected = alone("--compile", "eager")
    assert "unique_graphs" in expected
    assert run.finish().out.startswith(expected)
    assert list(run.captured()) == DEFAULT_STEPS


@pytest.mark.parametrize(
    "part",
    [
        "places.Places.here",
        "steps.StepCounter.backward",
        "training._Training.before_step",
        "steps.StepCounter.update",
    ],
)
def test_failure_of_the_hook_is_noted_and_the_job_finishes(profile, part):
    run = profile(*SCRIPT, "--", "--break-hook", part, files=JOB)
    assert run.out.startswith("total:")
    assert "Traceback" not in run.err
    assert "The hook failed" in run.err
    assert [note.fields["id"] for note in run.marks("note")] == ["hook_failed"]
    assert list(run.captured())[:5] == [10, 11, 12, 13, 14]
    assert not recorded_the_end(run)


def test_too_few_optimizer_steps_still_yield_a_trace_and_a_note(profile):
    run = profile(*SCRIPT, "--", "--no-loader", "--epochs", "2", files=JOB)
    (note,) = run.marks("note")
    assert note.fields["id"] == "too_few_steps"
    assert note.fields["message"] in run.err
    assert "after 16 steps" in run.err
    assert run.marks("capture")[0].fields["source"] == "optimizer"
    assert run.marks("loop_end")[0].fields == {"n": 15}


def test_whole_records_from_the_start_and_fetches_are_steps_without_an_optimizer(profile):
    run = profile("--whole", *PYTHON, "train.py", "--", "--no-optimizer", files=JOB)
    assert list(run.captured()) == list(range(40))
    assert len(run.marks("startup")) == 1
    assert recorded_the_end(run)


def test_torch_without_steps_is_recorded_whole_with_a_note(profile):
    run = profile("--", sys.executable, "-c", "import torch")
    (note,) = run.marks("note")
    assert "No DataLoader fetches or optimizer steps" in note.fields["message"]


def test_program_that_starts_the_profiler_keeps_control_and_gets_no_second_steps(profile):
    run = profile(*SCRIPT, "--", "--own-capture", files=JOB)
    assert "starts the profiler itself" in run.err
    assert run.marks("step") == run.marks("warmup_step") == []
    assert len(run.marks("backward")) == 3
    assert len(run.marks("loader")) == 1
    assert run.marks("backward")[0].start > 0.25e9  # a GPU needs time to begin recording
    assert not recorded_the_end(run)


def test_long_job_outlives_the_writing_of_its_trace_which_survives_a_wipe_and_ctrl_c(start):
    run = start(*SCRIPT, "--", "--linger", files=JOB)
    run.wait_for(lambda: "train.sqlite" in run.files)
    lines = run.out.count("still here")
    run.wait_for(lambda: run.out.count("still here") > lines + 10)
    for name in ("train.sqlite", "train.nsys-rep"):
        (run.folder / name).unlink()
    run.process.send_signal(signal.SIGINT)
    assert list(run.finish().captured()) == DEFAULT_STEPS
    assert "KeyboardInterrupt" in run.err


def test_job_that_survives_ctrl_c_is_not_harmed_by_the_capture_it_reaches(start):
    run = start(*SCRIPT, files={"train.py": GRACEFUL}).until("ready\n")
    run.process.send_signal(signal.SIGINT)
    assert run.finish().out == "ready\nfinished\n", run.err
    assert list(run.captured())[:5] == [10, 11, 12, 13, 14]
