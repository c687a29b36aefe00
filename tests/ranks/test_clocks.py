"""Clocks, and which steps are the same steps."""

import pytest
from pytest import approx
from ranks.jobs import MS, US, Job, slow

import nsysan

STALLS = (5, 9)


def stalling(**how):
    load = slow([1], MS, 60 * MS, lambda step: step in STALLS)
    return Job(3, 16, load=load, jitter=0.02, **how)


def analyse(folder, **view):
    return nsysan.ranks(folder, jobs=1, **view)


def offsets(result):
    return [rank.clock_offset_ns for rank in result.ranks]


def long_waits(result, rank):
    waits = result.ranks[rank].by_step.waiting_ns
    return [step for step, ns in enumerate(waits) if ns > 30 * MS]


TRUE_OFFSETS = [1400 * MS, 700 * MS, 0]


@pytest.mark.parametrize("name", ["step {}", "step", None])
@pytest.mark.parametrize("skew", [0, 8 * MS, -130 * MS, 3600_000 * MS])
def test_collectives_undo_a_hosts_clock_skew(tmp_path, skew, name):
    result = analyse(stalling().folder(tmp_path, {2: {"skew": skew}}, name=name))
    assert result.clock == "collectives"
    assert offsets(result) == approx(TRUE_OFFSETS, abs=20 * US)
    assert ("clock_skew" in [warning.id for warning in result.warnings]) == bool(skew)
    assert result.straggler.rank == 1
    assert long_waits(result, 0) == long_waits(result, 2) != []


def test_without_collectives_the_session_start_stands(tmp_path):
    result = analyse(stalling(link="gloo").folder(tmp_path))
    assert (result.clock, offsets(result)) == ("session_start", TRUE_OFFSETS)


def test_without_collectives_step_numbers_undo_a_large_skew(tmp_path):
    result = analyse(stalling(link="gloo").folder(tmp_path, {0: {"skew": 9000 * MS}}))
    assert (result.clock, result.straggler.rank) == ("steps", 1)
    assert offsets(result) == approx(TRUE_OFFSETS, abs=20 * US)


@pytest.mark.parametrize(
    ("link", "name"),
    [("nccl", "step {}"), ("nccl", "step"), ("nccl", "step {index}"), ("gloo", "step {}")],
)
def test_captures_that_begin_at_different_steps(tmp_path, link, name):
    parts = {0: {"steps": range(13)}, 1: {"steps": range(3, 16)}}
    result = analyse(stalling(link=link).folder(tmp_path, parts, name=name))
    assert (result.step_count, [rank.step_count for rank in result.ranks]) == (10, [13, 13, 16])
    assert long_waits(result, 0) == long_waits(result, 2) == [step - 3 for step in STALLS]
    assert result.straggler.cost_ns == approx(120 * MS, rel=0.1)


def test_steps_as_even_as_clockwork_do_not_slip_a_period(tmp_path):
    job = Job(3, 16, jitter=0)
    result = analyse(job.folder(tmp_path, {0: {"steps": range(6, 16)}}, name="step"))
    assert offsets(result) == approx(TRUE_OFFSETS, abs=20 * US)


def test_capture_of_other_steps_is_listed_but_not_compared(tmp_path):
    job = Job(3, 16, compute=slow([1], 40 * MS, 10 * MS))
    result = analyse(job.folder(tmp_path, {2: {"steps": range(10, 16)}}, steps=range(8)))
    assert (result.straggler.rank, result.step_count) == (1, 8)
    assert (result.ranks[2].by_step, result.ranks[2].clock_offset_ns) == (None, None)
    assert "ranks_apart" in [warning.id for warning in result.warnings]


def test_two_captures_with_nothing_in_common_cannot_tell(tmp_path):
    job = Job(2, 16, compute=slow([1], 40 * MS, 10 * MS))
    result = analyse(job.folder(tmp_path, {1: {"steps": range(10, 16)}}, steps=range(8)))
    assert (result.verdict, result.straggler) == ("inconclusive", None)


def test_without_steps_the_common_time_is_compared(new_trace):
    # rank 0  ███░░░░░░░░
    # rank 1  ██████████░
    trace = new_trace()
    for pid, computed in ((1, 30 * MS), (2, 90 * MS)):
        where = {"pid": pid, "device": pid}
        trace.kernel(0, computed, **where).kernel(computed, 100 * MS, "ncclKernel", **where)
    result = analyse(trace.write())
    assert (result.step_count, result.steps, result.straggler.pid) == (None, [], 2)
    assert result.straggler.cost_ns == approx(60 * MS, rel=0.01)
    assert result.straggler.cost_per_step_ns is None


@pytest.mark.parametrize("window", ["gpu", "steps", "100ms:500ms"])
def test_every_kind_of_window(trace, window):
    job = Job(2, compute=slow([1], 40 * MS, 10 * MS))
    for rank in range(2):
        job.record(trace, rank, pid=rank + 1, gpu=rank)
    result = analyse(trace.write(), window=window)
    assert result.straggler.cost_per_step_ns == approx(10 * MS, rel=0.03)
    assert result.straggler.excess[0].extra_per_step_ns == approx(10 * MS, rel=0.1)
    assert result.step_count == (6 if ":" in window else 12)
    assert all(r.total_ns == r.window.end_ns - r.window.start_ns for r in result.ranks)
