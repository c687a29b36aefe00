"""What is painted is what was measured, going by screenshots."""

import pytest
from report.jobs import US, flickering

import nsysan
from nsysan._session import report as _reporting


@pytest.mark.parametrize("marks", [_reporting.MARKS, 6000], ids=["every event", "aggregated"])
def test_a_gpu_40_percent_idle_looks_it_zoomed_out(trace, view, tmp_path, monkeypatch, marks):
    monkeypatch.setattr(_reporting, "MARKS", marks)
    nsysan.report(flickering(trace).write(), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert page.shown(".aggregated").count() == (marks == 6000)
    for preset in ("whole", "typical"):
        page.click(f"[data-view={preset}]")
        assert page.ink(page.lane("Kernels, stream 7"), "compute") == pytest.approx(0.6, abs=0.04)


def test_a_busy_gpu_shows_no_holes_where_wide_and_narrow_kernels_meet(trace, view, tmp_path):
    for time in range(0, 12_000 * US, 100 * US):
        trace.kernel(time, time + 80 * US, "wide").kernel(time + 80 * US, time + 100 * US, "narrow")
    nsysan.report(trace.write(), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    page.click("[data-view=whole]")
    assert page.ink(page.lane("Kernels, stream 7"), "compute") > 0.98
