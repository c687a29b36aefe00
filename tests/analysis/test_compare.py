import json
import shutil

import pytest
from analysis import jobs
from analysis.loop import Loop

import nsysan


@pytest.mark.parametrize(
    ("base", "new", "code", "gate"),
    [
        ("clean-run1", "clean-run2", 0, "pass"),
        ("clean-run1", "slower", 1, "fail"),
        ("clean", "item", 1, "fail"),
        ("item", "clean", 0, "pass"),
        ("tiny-run2", "tiny-run1", 3, "inconclusive"),  # the same code, 13% apart
    ],
)
def test_gate_on_recordings(base, new, code, gate, recorded, cli):
    done = cli("compare", recorded(base), recorded(new), "--max-slowdown", 3, "--json")
    result = json.loads(done.out)
    assert (done.code, result["gate"]) == (code, gate)
    assert ("--repeat" in result["gate_reason"]) == (code == 3)


@pytest.mark.parametrize("broken", [0, 1])
def test_a_trace_that_cannot_be_read_never_passes(broken, recorded, cli, tmp_path):
    sides = [recorded("clean"), recorded("clean")]
    sides[broken] = tmp_path / "cut.sqlite"
    sides[broken].write_bytes(recorded("clean").read_bytes()[:50_000])
    done = cli("compare", *sides, "--max-slowdown", 3)
    assert (done.code, done.out) == (2, "")


def test_a_run_without_steps_never_passes(trace, recorded):
    stepless = trace.kernel(0, 10, "a").kernel(20, 30, "b").write()
    result = nsysan.compare(recorded("clean"), stepless, max_slowdown=3)
    assert (result.gate, result.runs[1].speedup) == ("inconclusive", None)


@pytest.fixture
def repeats(new_trace, tmp_path):
    """A folder of host-bound runs, one for each time that the host takes."""

    def record(name, *host_ms):
        for n, ms in enumerate(host_ms):
            built = Loop(new_trace()).run(lambda loop, _, ms=ms: (loop.compute(5), loop.work(ms)))
            built.write(tmp_path / name / f"{n}.sqlite")
        return tmp_path / name

    return record


@pytest.mark.parametrize(
    ("new", "gate"),
    [((30.1, 30, 29.9), "pass"), ((33, 33.1, 32.9), "fail"), ((27, 33, 39), "inconclusive")],
)
def test_the_spread_of_repeats_decides(new, gate, repeats):
    result = nsysan.compare(repeats("base", 30, 30.1, 29.9), repeats("new", *new), max_slowdown=3)
    assert (result.gate, result.slowdown.measured_spread) == (gate, True)


def test_single_runs_of_that_regression_could_be_noise(repeats):
    result = nsysan.compare(repeats("base", 30), repeats("new", 33), max_slowdown=3)
    assert (result.gate, result.slowdown.measured_spread) == ("inconclusive", False)


def test_the_difference_is_traced_to_budget_and_cause(new_trace):
    paths = [Loop(new_trace()).run(job).write() for job in (jobs.healthy, jobs.sleeps)]
    result = nsysan.compare(*paths)
    assert [(c.kind, c.name) for c in result.changes] == [
        ("budget", "idle"),
        ("cause", "host_sleep"),
    ]
    assert result.runs[1].speedup == pytest.approx(20 / 30.2, rel=0.02)
    assert result.gate is None


def test_more_work_is_traced_to_its_kernel_and_warned_of(recorded):
    result = nsysan.compare(recorded("clean-run1"), recorded("slower"))
    assert any(c.kind == "kernel" and c.after_ns > c.before_ns for c in result.changes)
    assert [warning.id for warning in result.warnings] == ["different_work"]


def test_another_gpu_is_warned_of(new_trace):
    builders = new_trace(), new_trace().gpu_name("NVIDIA A100")
    result = nsysan.compare(*(Loop(each).run(jobs.healthy).write() for each in builders))
    assert [warning.id for warning in result.warnings] == ["different_gpu"]


def test_a_fix_between_two_runs_is_predicted_from_the_first(new_trace):
    paths = [Loop(new_trace()).run(job).write() for job in (jobs.logs, jobs.logs_without_sync)]
    fixed = nsysan.compare(*paths).runs[1]
    assert fixed.predicted.fixes == ["remove_sync"]
    assert fixed.predicted.low <= fixed.steps_per_s <= fixed.predicted.high


@pytest.mark.parametrize(("sides", "limit"), [(1, None), (3, 3), (2, -1), (2, float("nan"))])
def test_bad_usage_is_refused(sides, limit, recorded):
    with pytest.raises(nsysan.NsysanError):
        nsysan.compare(*[recorded("clean")] * sides, max_slowdown=limit)


def test_copies_and_links_are_no_repeats(repeats):
    base, new = repeats("base", 30), repeats("new", 33)
    for folder in (base, new):
        shutil.copy(folder / "0.sqlite", folder / "copy.sqlite")
        (folder / "latest.sqlite").symlink_to("0.sqlite")
    result = nsysan.compare(base, new, max_slowdown=3)
    assert (result.gate, [len(run.repeats) for run in result.runs]) == ("inconclusive", [1, 1])
    assert [warning.id for warning in result.warnings] == ["duplicate_runs"] * 2


def test_a_finding_that_a_worse_one_took_over_is_no_fix(new_trace):
    def uploads(pinned):
        return lambda loop, n: (loop.upload(200, pinned=pinned), loop.compute(20))

    paths = [Loop(new_trace()).run(uploads(pinned)).write() for pinned in (True, False)]
    result = nsysan.compare(*paths)
    assert [run.verdict for run in result.runs] == ["unoverlapped_copy", "blocking_h2d_copy"]
    assert result.runs[1].predicted is None
    assert nsysan.compare(*paths[::-1]).runs[1].predicted.fixes == ["pinned_async_copy"]


def test_a_warning_about_a_speed_goes_with_it(recorded):
    result = nsysan.compare(recorded("workers"), recorded("streams"))
    assert "too_few_steps" in {warning.id for warning in result.warnings}
