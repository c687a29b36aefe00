"""A job that was also timed without a profiler is judged at that speed."""

from dataclasses import replace

import pytest
from analysis import jobs

import nsysan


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
    assert result.findings[0].cost_per_step_ns == pytest.approx(1.9e6, abs=0.1e6)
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
