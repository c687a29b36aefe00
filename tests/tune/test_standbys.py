"""Runs that start up together, and then take turns."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from nsysan._capture.hook.facts import Facts
from nsysan._capture.hook.messages import Order, Report
from nsysan._capture.launch import Permissions, RunSpec, Sandbox
from nsysan._capture.locate import find_nsys
from nsysan._tune import finishing, trials
from nsysan._tune.choice import Choice, allowed_fixes
from nsysan._tune.pace import OutOfBudget, Pace
from nsysan._tune.profiles import recorded
from nsysan._tune.runs import RunFailed, Runner, TimedOut
from nsysan._tune.search import Search
from nsysan._tune.trials import Trials

WORKERS = [fix for fix in allowed_fixes([]) if fix.counted]
JOB = """\
import os, sys, threading, time
import torch

def tell(word):
    with open(sys.argv[1], "a") as log:
        print(word, os.path.basename(os.environ["NSYSAN_RUN"]), file=log)

def hum():
    while True:
        tell("hums")
        time.sleep(0.02)

tell("starts")
threading.Thread(target=hum, daemon=True).start()
BEFORE
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x in torch.utils.data.DataLoader(torch.ones(5000, 1)):
    tell("steps")
    time.sleep(0.005)
    model(x).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def job(runner, tmp_path, monkeypatch):
    """`job(code)` is its order. It logs in the folder that all runs share."""
    monkeypatch.chdir(tmp_path)
    runner.standbys.room, runner.standbys.patience_s = 3, 200

    def write(before=""):
        Path("job.py").write_text(JOB.replace("BEFORE", before))
        return Order(command=[sys.executable, "job.py", str(runner.folder / "log")], trains=True)

    return write


def log(runner):
    return [tuple(line.split()) for line in (runner.folder / "log").read_text().splitlines()]


def starts(runner):
    return sorted(run for word, run in log(runner) if word == "starts")


def run_with_others(runner, order, *others):
    runner.standbys.expect(order, others)
    return runner.time(order, 200)


def test_nothing_else_runs_in_a_turn_which_brings_its_own_counts(runner, job):
    first = run_with_others(runner, replace(order := job(), steps=30), order)
    time.sleep(5)
    second = run_with_others(runner, replace(order, warmup=9, steps=50), order)
    assert starts(runner) == ["r0", "r1"]
    for run in ("r0", "r1"):
        steps = [n for n, line in enumerate(log(runner)) if line == ("steps", run)]
        assert {name for _, name in log(runner)[steps[0] : steps[-1]]} == {run}
    assert (first.skipped, second.skipped) == (6, 9)
    assert 30 <= first.steps < 50 <= second.steps
    assert first.losses == second.losses != []
    assert abs(second.start_up_s - first.start_up_s) < 5  # The wait is no part of it.


def test_a_run_that_shared_a_turn_is_over_before_the_next(runner, job):
    order = job()
    shares = replace(order, rehearsed=5000)
    runner.standbys.expect(order, [shares, order], beside=shares)
    runner.time(replace(order, seconds=3), 200)
    before = log(runner)
    assert ("steps", "r1") in before
    run_with_others(runner, replace(order, seconds=1))
    later = log(runner)[len(before) :]
    assert {run for _, run in later[later.index(("steps", "r2")) :]} == {"r2"}


def test_it_waits_before_it_starts_cuda(runner, job):
    order = job("try: torch.cuda.init()\nexcept Exception: pass\ntell('has-cuda')")
    run_with_others(runner, order, order)
    assert starts(runner) == ["r0", "r1"]
    assert [run for word, run in log(runner) if word == "has-cuda"] == ["r0"]


def test_a_job_that_cannot_start_beside_itself_runs_alone_from_then_on(runner, job):
    order = job("__import__('fcntl').lockf(lock := open(sys.argv[1] + '.lock', 'w'), 2 | 4)")
    assert run_with_others(runner, order, order).steps
    assert run_with_others(runner, order, order).steps
    assert starts(runner) == ["r0", "r1", "run", "run"]


def test_a_run_that_fails_for_its_wait_is_not_blamed(runner, job):
    order = job(
        "import torch._dynamo; began = time.time(); iter(torch.utils.data.DataLoader([1]))\n"
        "assert 'run' == os.path.basename(os.environ['NSYSAN_RUN']) or time.time() < began"
    )
    assert run_with_others(runner, order, order).steps
    assert runner.standbys.room == 0


@pytest.mark.parametrize("of", ["memory", "disk"])
def test_they_give_way_when_their_start_takes_half_of_what_was_free(runner, job, monkeypatch, of):
    def free(*_):
        return 100 - 30 * len([*runner.folder.parent.glob("r*/taken")])

    if of == "memory":
        monkeypatch.setattr("nsysan._base.memory.available", free)
    else:
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free()))
    order = job("open(os.environ['NSYSAN_RUN'] + '/taken', 'w')")
    assert run_with_others(runner, order, order).steps
    assert {run for word, run in log(runner) if word == "steps"} == {"run"}
    assert starts(runner) == ["r0", "r1", "run"] and runner.standbys.room == 0


def test_the_budget_ends_the_wait_for_their_start(runner, job, monkeypatch):
    order = job("time.sleep(30); tell('goes-on')")
    tried = Trials(runner, order.command, 0, None, print)
    monkeypatch.setattr(tried, "_likely", lambda: [order])
    (runner.folder / "log").touch()
    tried.pace = Pace(3)
    with pytest.raises(OutOfBudget):
        tried._run("as it is", order, 200)
    assert "goes-on" not in dict(log(runner))


def test_a_job_that_fails_alone_too_says_why_and_leaves_no_standby(runner, job):
    order = job("iter(torch.utils.data.DataLoader([1])); raise KeyError('mine')")
    with pytest.raises(RunFailed, match="crashed: KeyError: 'mine'"):
        run_with_others(runner, order, order)
    assert runner.standbys.room == 3
    assert not any("job.py" in each.cmdline() for each in psutil.Process().children(True))


@pytest.mark.parametrize(("error", "alone"), [("KeyError", 0), ("MemoryError", 1)])
def test_once_one_has_passed_only_a_doubtful_failure_is_repeated(runner, job, error, alone):
    order = job(f"iter(torch.utils.data.DataLoader([1]))\nif sys.argv[2:]: raise {error}")
    run_with_others(runner, order, order)
    with pytest.raises(RunFailed, match=f"crashed: {error}"):
        run_with_others(runner, replace(order, command=[*order.command, "fails"]), order)
    assert starts(runner).count("run") == alone


@pytest.mark.parametrize("profiler", ["nsys", "torch"])
def test_a_profile_waits_too_and_captures_the_steps_of_its_turn(runner, job, profiler):
    nsys = str(find_nsys()) if profiler == "nsys" else "none"
    order, timed = job(), Report(skipped=6, steps=1)
    run_with_others(runner, order, recorded(order, nsys, timed))
    profiling = recorded(order, nsys, replace(timed, skipped=11, steps=7))
    said = runner.complete(profiling, 200, folder := runner.folder / "kept")
    assert starts(runner) == ["r0", "r1"]
    assert "ready for step 11" in said and "Captured 7 steps" in said
    assert (folder / ("trial.sqlite" if profiler == "nsys" else "trial.pt.trace.json")).exists()


def test_runs_side_by_side_find_the_cache_warm_and_leave_it_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    (tmp_path / "users").touch()

    def compiler(name, **more):
        code = f'cd "$TRITON_CACHE_DIR" && ls && touch {name} && sleep 1'
        return sandbox.launch(RunSpec(["sh", "-c", code], **more))

    def seen(run):
        assert run.has_ended(60) and run.ending.code == 0
        return set(run.output().split())

    with Sandbox(Permissions()) as sandbox:
        with compiler("first") as run:
            before = seen(run) | {"first"}
        with compiler("a", beside_others=True) as a, compiler("b", beside_others=True) as b:
            assert seen(a) >= before and seen(b) >= before
        with compiler("last") as run:
            assert seen(run) >= before
    assert [each.name for each in tmp_path.iterdir()] == ["users"]


@pytest.mark.parametrize(
    ("facts", "waived", "cores", "free_gb", "room"),
    [
        ({}, {}, 64, 600, 8),
        ({}, {}, 8, 600, 4),
        ({}, {}, 64, 45, 3),
        ({"cuda": False}, {}, 64, 600, 0),
        ({"ranks": 2}, {}, 64, 600, 0),
        ({"compiled": True}, {}, 64, 600, 0),
        ({}, {"network": True}, 64, 600, 0),
        ({}, {"no_isolation": True}, 64, 600, 0),
    ],
)
def test_there_are_as_many_as_do_no_harm(monkeypatch, facts, waived, cores, free_gb, room):
    monkeypatch.setattr(trials, "cpu_count", lambda: cores)
    monkeypatch.setattr(trials.memory, "available", lambda: free_gb * 10**9)
    first = Report(Facts(**{"cuda": True} | facts), host_bytes=5 * 10**9)
    with Sandbox(Permissions(**waived)) as sandbox:
        tried = Trials(Runner(sandbox), [], 60, None, print)
        assert (tried._room(first), tried._room(replace(first, host_bytes=0))) == (room, 0)


@pytest.mark.slow
def test_a_whole_search_waits_for_three_starts(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Trials, "_room", lambda *_: 6)
    monkeypatch.setattr(Trials, "most_workers", lambda _: 2)
    starts, start_up = [], runner.standbys._start_up
    monkeypatch.setattr(runner.standbys, "_start_up", lambda at: starts.append(start_up(at)))
    Path("train.py").write_text((Path(__file__).parent / "programs/train.py").read_text())
    search = Search(Trials(runner, [sys.executable, "train.py"], 900, None, print), WORKERS)
    finishing.climb(search)
    finishing.rehearse(search)
    assert search.best == Choice().plus({"loader_workers": 2})
    assert search.trials.count >= 7 and len(starts) == 2  # and the first look's
    assert runner.standbys.room == 6 and not search.trials.record(search.best).ending


@pytest.mark.parametrize("fix", ["compile", "decoded_images"])
def test_none_starts_beside_a_compiler_or_a_data_set_that_is_read_ahead(runner, monkeypatch, fix):
    def run(*_):
        raise TimedOut(f"had {runner.standbys.room} standbys")

    runner.standbys.room, tried = 8, Trials(runner, [], 60, None, print)
    monkeypatch.setattr(tried, "patch", lambda _: SimpleNamespace(guesses=set(), order=id))
    monkeypatch.setattr(tried, "_patience", id)
    monkeypatch.setattr(tried, "_run", run)
    with pytest.raises(TimedOut, match="had 8"):
        tried.time(Choice().plus({"tf32": 1}))
    with pytest.raises(TimedOut, match="had 0"):
        tried.time(Choice().plus({fix: 1}))
