"""A job that was also timed without a profiler is judged at that speed."""

from dataclasses import replace

import pytest
from analysis import jobs
from analysis.loop import Loop

import nsysan
from nsysan._analysis.ledger.ownership import Owner


def calibrated(path, steps_per_s):
    trace = nsysan.open(path, cache=False)
    events = trace._session.events
    events.capture = replace(events.capture, unprofiled_steps_per_s=steps_per_s)
    return trace.diagnose()


def test_a_verdict_that_the_profiler_could_explain_says_so_first(recorded, play):
    assert (
        "profile --calibrate" in nsysan.open(recorded("scaler")).diagnose().summary.split(". ")[0]
    )
    beyond_doubt = play(jobs.tiny).diagnose()
    assert (beyond_doubt.verdict, "profiler" in beyond_doubt.summary) == ("launch_bound", False)


def test_the_profilers_share_leaves_the_findings(recorded):
    # 37.5 ms a step as recorded, of which 17.7 are lost to launching; and 21.7 ms without nsys.
    result = calibrated(recorded("scaler"), 46)
    (ledger,) = nsysan.open(recorded("scaler"))._session.findings.ledgers.values()
    host = sum(map(ledger.cost, (Owner.LAUNCH_BOUND, Owner.HOST_SYNC, Owner.HOST_BOUND))) / 20
    kept = 1 - 15.75e6 / host  # of each alike, listed or not
    assert result.findings[0].cost_per_step_ns == pytest.approx(17.7e6 * kept, abs=0.1e6)
    assert "83% of the time without the profiler" in result.summary
    assert "46.0 steps/s, and with it at 26.7" in result.summary
    assert "profiler_slows_launches" not in {warning.id for warning in result.warnings}
    assert result.unprofiled_steps_per_s == 46
    assert result.plan[0].steps_per_s > 46


def test_a_job_that_is_only_slow_under_the_profiler_is_healthy(recorded):
    assert calibrated(recorded("scaler"), 54).verdict == "healthy"


def test_the_same_speed_changes_no_finding(recorded):
    plain = nsysan.open(recorded("scaler")).diagnose()
    assert calibrated(recorded("scaler"), 27).findings == plain.findings


def test_loading_in_the_loop_is_slowed_too(trace):
    def loads_and_launches(loop, n):
        with loop.range("get batch"):
            loop.work(4)
        jobs.tiny(loop, n)

    path = Loop(trace).run(loads_and_launches).write()
    plain = nsysan.open(path).diagnose()
    after = {f.id: f.cost_ns for f in calibrated(path, 2 * plain.trace.steps_per_s).findings}
    first, second = (after[f.id] / f.cost_ns for f in plain.findings)
    assert first == pytest.approx(second, rel=0.001)
    assert 0 < first < 0.5
