"""Predictions from a faulty loop, against the same loop played out with the fix made."""

import re
from pathlib import Path

import pytest
from analysis import jobs
from analysis.loop import MS, Loop

import nsysan
from nsysan import NsysanError
from nsysan._analysis.diagnose import prepare
from nsysan._analysis.replay import excerpts
from nsysan._analysis.replay.scenarios import SCENARIOS

LADDER = ["loader_workers", "pinned_async_copy", "copy_stream"]
PAIRS = [
    (jobs.loads_inline, LADDER[:2], jobs.copies_pinned),
    (jobs.loads_inline, LADDER, jobs.copies_aside),
    (jobs.copies_pinned, ["copy_stream"], jobs.copies_aside),
    (jobs.logs, ["remove_sync"], jobs.logs_without_sync),
    (jobs.logs, ["remove_host_work"], jobs.reads_loss_only),
    (jobs.slow_host, ["remove_host_work"], jobs.healthy),
    (jobs.checkpoints, ["remove_blocking_io"], jobs.healthy),
    (jobs.empties_cache, ["keep_allocator_cache"], jobs.healthy),
    (jobs.downloads, ["async_d2h_copy"], jobs.healthy),
]


@pytest.mark.parametrize(("faulty", "fixes", "fixed"), PAIRS)
def test_prediction_meets_the_fixed_loop(faulty, fixes, fixed, play):
    measured = play(fixed).steps().steps_per_s
    before = play(faulty)
    predicted = before.predict(fixes).steps_per_s
    assert predicted.expected == pytest.approx(measured, rel=0.03)
    assert predicted.low <= measured <= predicted.high
    assert predicted.low > before.steps().steps_per_s


def test_a_fix_gains_only_up_to_the_next_limit(play):
    def slow_logging(loop, n):
        loop.compute(20)
        loop.item()
        loop.work(40)

    # Subtracting the idle time would promise 50 steps/s.
    result = play(slow_logging).predict("remove_sync")
    assert result.steps_per_s.expected == pytest.approx(25, rel=0.01)
    assert result.bottleneck == "host_bound"


def test_a_faster_gpu_helps_only_a_busy_one(play):
    busy, starved = (play(job).predict(kernel_speedup=2) for job in (jobs.healthy, jobs.slow_host))
    assert busy.steps_per_s.expected == pytest.approx(100, rel=0.01)
    assert starved.steps_per_s.expected == pytest.approx(33, rel=0.01)
    assert "no change" in starved.summary


def test_a_fix_that_does_not_apply_says_so(play):
    (effect,) = play(jobs.healthy).predict("remove_sync").fixes
    assert (effect.applies, effect.gain) == (False, None)
    assert "Does not apply" in effect.note


def test_a_fix_that_would_lose_says_so(play):
    (effect,) = play(jobs.loads_inline).predict(workers=1).fixes
    assert effect.gain < 1
    assert "would lose" in effect.note


def test_assumptions_can_be_overridden(play):
    trace = play(jobs.loads_inline)
    slow_link = trace.predict(LADDER[:2], pinned_bandwidth=10)
    assert slow_link.steps_per_s.expected == pytest.approx(1000 / 26, rel=0.02)
    assert any("10.0 GB/s, as given" in line for line in slow_link.assumptions)
    assert trace.predict(LADDER, workers=2).bottleneck == "input_pipeline"


def test_the_plan_climbs_the_ladder_to_the_ceiling(play):
    result = play(jobs.loads_inline).diagnose()
    assert [step.fix for step in result.plan] == LADDER
    rates = [result.trace.steps_per_s, *(step.steps_per_s for step in result.plan)]
    assert rates == sorted(rates)
    assert rates[-1] <= result.ceiling_steps_per_s == pytest.approx(50)


def test_a_long_trace_is_replayed_in_part_with_its_periodic_stall(play, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_OPERATIONS", 130)
    trace = play(jobs.checkpoints, steps=101)
    result = trace.predict("remove_sync")
    assert result.replayed_steps == 10
    assert result.steps_per_s.expected == pytest.approx(trace.steps().steps_per_s, rel=0.02)


def refusal(trace):
    result = trace.predict("remove_sync")
    assert result.to_dict()["steps_per_s"] == {"expected": None, "low": None, "high": None}
    return result.cannot_predict


def test_it_cannot_predict_what_the_replay_does_not_reproduce(trace):
    # Each step's second kernel is queued, yet waits 5 ms for something unseen.
    for n in range(10):
        at = n * 30 * MS
        trace.range(f"step {n}", at, at + 29 * MS)
        trace.kernel(at + 20_000, at + 10 * MS, "a", launch=(at + 10_000, at + 15_000))
        trace.kernel(at + 15 * MS, at + 25 * MS, "b", launch=(at + 30_000, at + 35_000))
        trace.call("cudaDeviceSynchronize_v3020", at + 40_000, at + 25 * MS + 5_000)
    opened = trace.open()
    assert "off the trace" in refusal(opened)
    assert opened.predict("remove_sync").replay_error < -prepare._TOLERANCE


def test_it_cannot_predict_a_job_that_hangs_on_other_ranks(play, recorded):
    assert "other ranks" in refusal(play(jobs.communicates))
    for name in ("rank0", "rank1", "two-processes"):
        assert "other ranks" in refusal(nsysan.open(recorded(name)))


def test_it_cannot_predict_from_one_step(trace):
    assert "two steps" in refusal(Loop(trace).run(jobs.logs, steps=1).open())


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ({}, "Say what to change"),
        ({"workers": 0}, "--workers"),
        ({"kernel_speedup": float("nan")}, "--kernel-speedup"),
        ({"pinned_bandwidth": -1}, "--pinned-bandwidth"),
    ],
)
def test_a_bad_request_is_refused(request_, said, play):
    with pytest.raises(NsysanError, match=said):
        play(jobs.healthy).predict(**request_)


def test_the_manual_gives_the_values_of_the_scenarios():
    text = (Path(__file__).parents[2] / "docs" / "fixes.md").read_text()
    rows = re.findall(r"\| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", text)
    units = {"graph_spacing_ns": 1e3, "graph_skips_ns": 1e6}
    figures = [key for key, value in vars(SCENARIOS[0]).items() if not isinstance(value, bool)]
    wanted = [tuple(f"{vars(s)[key] / units.get(key, 1):g}" for s in SCENARIOS) for key in figures]
    assert sorted(rows) == sorted(wanted)
