"""Evidence that is missing or impossible."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from analysis import jobs
from analysis.loop import COMPUTE, MS, Loop
from support.schema import CUPTI

import nsysan

KERNEL = CUPTI + "KERNEL"


@pytest.fixture
def edited(recorded, tmp_path):
    def edit(name, script):
        path = shutil.copy(recorded(name), tmp_path / f"{name}-edited.sqlite")
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
        return path

    return edit


def warnings(result):
    return {warning.id for warning in result.warnings}


def moved(by):
    tables = (CUPTI + kind for kind in ("KERNEL", "MEMCPY", "MEMSET"))
    return [f"UPDATE {table} SET start = start + {by}, end = end + {by};" for table in tables]


@pytest.mark.parametrize(
    "change", ["start = 0", "start = 0, end = 0", "end = end + 3600e9", "end = end + 1e8"]
)
def test_one_impossible_kernel_is_left_out(change, edited, recorded):
    whole = nsysan.open(recorded("item")).diagnose()
    result = nsysan.open(
        edited("item", f"UPDATE {KERNEL} SET {change} WHERE rowid = 50")
    ).diagnose()
    assert result.verdict == whole.verdict == "host_sync"
    assert result.trace.steps_per_s == pytest.approx(whole.trace.steps_per_s, rel=0.001)
    assert "damaged_events" in warnings(result)


@pytest.mark.parametrize(("late", "waits"), [(3_600_000 * MS, False), (5_000 * MS, True)])
def test_the_last_kernel_cannot_end_long_after_everything(late, waits, trace):
    loop = Loop(trace)
    for n in range(20):
        jobs.slow_host(loop, n)
    if waits:
        loop.sync()
    last = f"(SELECT max(rowid) FROM {KERNEL})"
    trace.sql(f"UPDATE {KERNEL} SET end = end + {late} WHERE rowid = {last}")
    result = trace.open().diagnose(window="gpu")
    assert result.verdict != "healthy" and "damaged_events" in warnings(result)


@pytest.mark.parametrize("by", [-50_000, -5 * MS, 200_000])
def test_a_constant_skew_is_corrected(by, trace):
    Loop(trace).run(jobs.logs)
    whole = trace.open().diagnose()
    result = trace.sql("".join(moved(by)[:2])).open().diagnose()
    assert (result.verdict, warnings(result)) == (whole.verdict, {"gpu_clock_skew"})
    assert result.findings[0].cost_ns == pytest.approx(whole.findings[0].cost_ns, rel=0.01)


def test_a_recording_with_a_skewed_clock(edited):
    result = nsysan.open(edited("tiny", moved(-50_000)[0])).diagnose()
    assert result.verdict == "launch_bound" and "gpu_clock_skew" in warnings(result)


def test_a_drifting_clock_is_said_and_not_shifted(trace):
    Loop(trace).run(jobs.logs)
    for table in (KERNEL, CUPTI + "MEMCPY"):
        trace.sql(f"UPDATE {table} SET start = start - start / 2000, end = end - start / 2000")
    assert warnings(trace.open().gaps()) == {"gpu_clock_drift"}


@pytest.mark.parametrize(
    "loss",
    [
        f"DELETE FROM {KERNEL} WHERE rowid <= 80",
        f"DELETE FROM {KERNEL} WHERE rowid > 120",
        f"UPDATE {KERNEL} SET start = 0, end = 0 WHERE rowid <= 80",
        f"UPDATE {KERNEL} SET end = start WHERE rowid <= 80",
    ],
)
def test_launches_without_kernels_are_no_finding(loss, trace):
    Loop(trace).run(lambda loop, n: (loop.compute(20), loop.sync()))
    assert trace.open().diagnose().verdict == "healthy"
    result = trace.sql(loss).open().diagnose()
    assert result.verdict == "inconclusive" and "dropped_events" in warnings(result)


def test_launches_into_a_graph_capture_and_inner_calls_are_not_lost(trace):
    loop = Loop(trace)
    loop.compute(1)
    for call in ("StreamBeginCapture", "LaunchKernel", "LaunchKernel", "StreamEndCapture"):
        loop.cuda(f"cuda{call}_v10000", 1)
    trace.call("cuLaunchKernel", loop.now + 1000, loop.now + 2000)
    loop.compute(1, dispatch=0)
    assert "dropped_events" not in warnings(trace.open().gaps(window="gpu"))


def test_events_that_only_might_be_missing_are_not_reported(trace):
    Loop(trace).run(jobs.slow_host).diagnostic("Some CUPTI events might be missing.", 1)
    result = trace.open().diagnose()
    assert result.verdict == "host_bound" and "dropped_events" not in warnings(result)


def test_an_export_without_copies(edited):
    result = nsysan.open(edited("workers", f"DROP TABLE {CUPTI}MEMCPY")).diagnose()
    assert result.verdict == "inconclusive" and "missing_copies" in warnings(result)


def test_an_export_without_os_calls(edited):
    result = nsysan.open(edited("workers", "DROP TABLE OSRT_API")).diagnose()
    assert {"partial_export", "no_os_calls"} <= warnings(result)


def test_an_export_without_cuda_calls_keeps_its_speed_and_passes_no_gate(edited, recorded):
    whole, part = recorded("clean"), edited("clean", f"DROP TABLE {CUPTI}RUNTIME")
    result = nsysan.compare(whole, part, max_slowdown=5)
    assert result.runs[1].speedup == pytest.approx(1, abs=0.02)
    assert result.gate == "inconclusive" and "no_cuda_calls" in warnings(result)


def test_a_drift_longer_than_the_kernels_is_no_error(edited):
    drift = f"UPDATE {KERNEL} SET start = start - start / 500, end = end - start / 500"
    assert "gpu_clock_drift" in warnings(nsysan.open(edited("tiny", drift)).diagnose())


def test_a_few_lost_kernels_cost_neither_the_verdict_nor_the_plan(edited):
    result = nsysan.open(edited("tiny", f"DELETE FROM {KERNEL} WHERE rowid = 500")).diagnose()
    assert result.verdict == "launch_bound" and result.plan
    assert "few_lost_events" in warnings(result)


@pytest.mark.parametrize("lost", ["< 0.4", "> 0.6"])
def test_steps_whose_calls_were_lost_do_not_count(lost, edited):
    calls = CUPTI + "RUNTIME"
    script = f"DELETE FROM {calls} WHERE rowid {lost} * (SELECT max(rowid) FROM {calls})"
    result = nsysan.open(edited("clean", script)).steps()
    assert result.steps_per_s == pytest.approx(42.6, rel=0.01)
    assert "steps_without_calls" in warnings(result)


@pytest.mark.parametrize(("held_ms", "verdict"), [(5, "host_sync"), (40, "inconclusive")])
def test_no_finding_is_the_verdict_while_more_is_lost_unexplained(held_ms, verdict, play):
    def shares_the_gpu(loop, n):
        loop.compute(10)
        loop._ready[COMPUTE] += held_ms * MS
        loop.compute(10)
        loop.item()
        loop.work(10)

    result = play(shares_the_gpu).diagnose()
    assert (result.verdict, "Host work after a sync" in result.summary) == (verdict, True)
