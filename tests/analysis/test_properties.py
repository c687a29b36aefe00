"""On seeded random timelines the totals equal a brute-force count, whatever the file's order."""

import random

import pytest
from analysis import jobs
from analysis.loop import Loop
from analysis.reference import TICK, Timeline
from support.schema import CUPTI

from nsysan._analysis.causes import attribution
from nsysan._analysis.ledger.ownership import Owner

SEEDS = pytest.mark.parametrize("seed", range(20))


def measures(trace, shift=0):
    (device,) = trace.gaps(window="gpu", top=10_000).devices
    gaps = [(g.start_ns - shift, g.duration_ns, g.cause, g.call, g.trigger) for g in device.gaps]
    diagnosis = trace.diagnose(window="gpu")
    costs = {finding.id: finding.cost_ns for finding in diagnosis.findings}
    budget = device.compute_ns, device.communication_ns, device.copy_ns, device.idle_ns
    return budget, device.causes, gaps, diagnosis.verdict, costs


@SEEDS
def test_budget_and_causes_match_brute_force(seed, trace):
    timeline = Timeline(seed)
    opened = timeline.build(trace).open()
    (device,) = opened.gaps(window="gpu").devices
    budget = timeline.budget()
    assert {part: getattr(device, f"{part}_ns") for part in budget} == budget
    assert device.total_ns == (timeline.last - timeline.first) * TICK
    causes = {cause: ns for cause, ns in device.causes.items() if ns}
    assert causes == timeline.causes()
    assert sum(causes.values()) == device.idle_ns

    (overlap,) = opened.overlap(window="gpu").devices
    assert overlap.memcpy_hidden_ns == timeline.hidden("copy")
    assert overlap.communication_hidden_ns == timeline.hidden("communication")


@SEEDS
@pytest.mark.slow
def test_row_order_and_a_shift_in_time_change_nothing(seed, new_trace):
    timeline, shift = Timeline(seed, ties=True), 10**15 + seed
    plain = measures(timeline.build(new_trace()).open())
    assert measures(timeline.build(new_trace()).shuffle(seed).open()) == plain
    assert measures(timeline.build(new_trace()).shift(shift).open(), shift) == plain


@SEEDS
def test_each_lost_instant_has_exactly_one_owner(seed, trace):
    session = Timeline(seed, ties=True).build(trace).open()._session.with_options(window="gpu")
    (ledger,) = session.findings.ledgers.values()
    (device,) = session.diagnosis.devices
    assert sum(map(ledger.cost, Owner)) == device.total_ns - device.compute_ns


@pytest.mark.parametrize("seed", range(10))
def test_the_size_of_a_chunk_changes_nothing(seed, trace, monkeypatch):
    built = Timeline(seed, ties=True).build(trace)
    whole = measures(built.open())
    monkeypatch.setattr(attribution, "CHUNK", 3)
    assert measures(built.open()) == whole


@pytest.mark.parametrize("seed", range(10))
def test_two_windows_add_up_to_the_whole(seed, trace):
    timeline = Timeline(seed)
    opened = timeline.build(trace).open()
    first, last = timeline.first * TICK, timeline.last * TICK
    middle = (first + last) // 2 + 1
    halves = [f"{first}ns:{middle}ns", f"{middle}ns:{last}ns"]
    devices = [opened.gaps(window=window).devices[0] for window in halves]
    for part, ns in timeline.budget().items():
        assert sum(getattr(device, f"{part}_ns") for device in devices) == ns
    assert all(sum(device.causes.values()) == device.idle_ns for device in devices)


@pytest.mark.parametrize("seed", range(12))
def test_skewed_clocks_and_lost_records_still_add_up(seed, trace):
    rng = random.Random(seed)
    Loop(trace).run(rng.choice([jobs.logs, jobs.loads_inline, jobs.slow_host]), steps=6)
    trace.h2d(0, 1)
    shift = f"{rng.choice([-50_000, -15_000, 70_000])} - start / {rng.choice([10**12, 300])}"
    for table in ("KERNEL", "MEMCPY"):
        trace.sql(f"UPDATE {CUPTI}{table} SET start = start + {shift}, end = end + {shift}")
    for table in ("KERNEL", "MEMCPY", "RUNTIME"):
        trace.sql(f"DELETE FROM {CUPTI}{table} WHERE rowid % {rng.choice([3, 7, 10**6])} = 0")
    result = trace.open().diagnose()
    (device,) = result.devices
    assert sum(device.causes.values()) == device.idle_ns
    assert sum(f.cost_ns for f in result.findings) <= device.total_ns - device.compute_ns
    assert result.verdict != "healthy"
