import json

import pytest
from analysis import jobs
from analysis.loop import Loop
from support.timelines import HOOK

import nsysan


@pytest.fixture
def peaking(new_trace, tmp_path):
    """A run with that peak, in GB."""

    def record(name, peak, job=jobs.healthy):
        trace = Loop(new_trace()).run(job)
        if peak:
            trace.mark(f"probe {json.dumps({'peak': peak * 10**9})}", 0, domain=HOOK)
        return trace.write(tmp_path / f"{name}.sqlite")

    return record


@pytest.mark.parametrize(
    ("peak", "code", "growth"), [(21, 0, 5), (22, 1, 10), (10, 0, -50), (None, 3, None)]
)
def test_growth_beyond_the_limit_fails_and_an_unknown_peak_never_passes(
    peak, code, growth, peaking, cli
):
    sides = peaking("base", 20), peaking("new", peak)
    done = cli("compare", *sides, "--max-memory-growth", 5, "--json")
    assert (done.code, json.loads(done.out)["memory_growth"]) == (code, growth)
    assert "20.0 GB" in cli("compare", *sides).out


def test_either_limit_fails_the_gate_and_both_are_told(peaking):
    base, slow = peaking("base", 20), peaking("slow", 20, job=jobs.sleeps)
    assert nsysan.compare(base, slow, max_memory_growth=0).gate == "pass"
    result = nsysan.compare(base, slow, max_memory_growth=0, max_slowdown=3)
    assert result.gate == "fail" and "slowdown" in result.gate_reason.partition("Peak memory")[0]
    result = nsysan.compare(base, peaking("large", 30), max_memory_growth=0, max_slowdown=50)
    assert result.gate == "fail" and result.gate_reason.startswith("Peak memory goes from 20.0 GB")


@pytest.mark.parametrize("limit", ["-1", "nan"])
def test_a_limit_that_is_no_percentage_is_refused(limit, recorded, cli):
    done = cli("compare", recorded("clean"), recorded("item"), "--max-memory-growth", limit)
    assert done.code == 2 and "percentage" in done.err
