"""The ranks of a job."""

import shutil

import pytest
from report.jobs import MS
from report.viewer import everything_in, frames

import nsysan
from nsysan._session import report as _reporting


@pytest.fixture
def files(recorded):
    return recorded("rank0"), recorded("rank1")


def test_a_cell_or_a_row_opens_that_rank_at_that_step(files, view, tmp_path):
    nsysan.report(*files, output=tmp_path / "job.html")
    page = view(tmp_path / "job.html")
    assert page.text("h1") == "The straggler is rank 1."
    assert page.texts(".tabs button") == page.texts(".rank-table .linked") == ["rank 1", "rank 0"]

    def cells():
        return page.shown(".heat-map").evaluate("plot => plot.data[0].z")

    waiting, late = cells()
    assert len(waiting) == 10 and min(waiting) > 50 * MS and max(late) < 5 * MS
    page.click("[data-measure=compute]")
    assert cells()[1] == pytest.approx([49 * MS] * 10, rel=0.1)

    page.click_cell(0, 6)
    steps = nsysan.open(files[0]).steps().steps
    start, end = (time - steps[0].start_ns for time in (steps[6].start_ns, steps[6].end_ns))
    assert page.text(".of-run") == "rank 0" and page.in_sight(".of-run")
    assert frames(page.span, start, end, 1.1)
    page.back()
    assert page.in_sight(".heat-map") and page.text(".of-run") == "rank 1"
    page.back()
    assert cells()[0] == waiting
    page.shown(".rank-table tr:has-text('rank 0')").press("Enter")
    page.settle()
    assert page.text(".of-run") == "rank 0" and page.outline
    assert "The straggler is rank 1" in page.text(".run .lede")
    assert "nsysan ranks" not in page.page.locator("main").text_content()


def test_a_rank_without_detail_says_why_and_how_to_get_it(files, view, tmp_path, monkeypatch):
    monkeypatch.setattr(_reporting, "_RANKS_IN_DETAIL", 1)
    nsysan.report(*files, output=tmp_path / "job.html")
    page = view(tmp_path / "job.html")
    assert "1 of the 2 ranks" in page.text(".tabs")
    page.click_cell(0, 3)
    assert page.text(".heat .no-detail").startswith("rank 0 has no timeline here")
    assert page.copied(".no-detail") == f"nsysan report ./{files[0].name}"
    assert page.text(".of-run") == "rank 1"


def test_ranks_command_leads_to_the_timeline_of_one_trace_too(recorded, cli, view, tmp_path):
    assert cli("ranks", recorded("two-processes"), "--report", tmp_path / "job.html").code == 0
    page = view(tmp_path / "job.html")
    assert page.shown(".heat-map image").count() == 1
    page.click(".rank-table tbody tr")
    assert page.in_sight(".of-run") and page.outline
    assert page.text(".run .lede").count("The straggler is pid 2513") == 1


def test_one_trace_of_two_ranks_has_one_name_colour_and_cost_for_the_wait(recorded, view, tmp_path):
    nsysan.report(recorded("two-processes"), output=tmp_path / "job.html")
    page = view(tmp_path / "job.html")
    assert "The straggler is pid 2513" in page.text(".lede") and "53% of the time" in page.text(
        ".lede"
    )
    assert page.texts(".findings:not(.opportunities) .cost") == ["53%of the time"]
    for part in (".budget", ".rank-table .legend", ".timeline .legend", ".heat .note", ".causes"):
        assert "Waiting for another rank" in page.text(part)
        assert page.shown(f"{part} .swatch[style*='--peer']").count() == 1
    page.click_cell(0, 8)
    assert "Idle: Waiting for another rank" in page.hover("Idle, by cause", page.span[1] - 20 * MS)


def test_other_numbers_after_rank_are_runs_to_compare(recorded, tmp_path):
    paths = [shutil.copy(recorded("graph"), tmp_path / f"lora-rank{n}.sqlite") for n in (8, 16)]
    nsysan.report(*paths, output=tmp_path / "c.html")
    assert "2 runs compared" in everything_in(tmp_path / "c.html")
