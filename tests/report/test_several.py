"""Comparisons and ranks."""

import shutil

import pytest
from report.jobs import MS, unmapping
from report.viewer import everything_in

import nsysan
from nsysan._demo import unpack


def test_comparison_shows_each_run_on_one_scale(new_trace, view, tmp_path):
    for name, stall in (("slow", 12), ("quick", 2)):
        unmapping(trace := new_trace(), [stall] * 4)
        trace.write(tmp_path / f"{name}.sqlite")
    nsysan.report(tmp_path / "slow.sqlite", tmp_path / "quick.sqlite", output=tmp_path / "c.html")
    page = view(tmp_path / "c.html", 1920, 1080, "dark")

    assert page.texts(".ladder .name") == ["slow", "quick"]
    assert page.texts(".ladder b.rate") == ["50.0", "100"]
    slow, quick = (bar.bounding_box()["width"] for bar in page.shown(".ladder .measured").all())
    assert quick / slow == pytest.approx(2, abs=0.02)
    ends = page.shown(".strips").evaluate("plot => plot.layout.annotations.map(a => a.x)")
    assert ends == [20 * MS, 10 * MS]

    assert page.text(".run .speed b") == "50.0"
    page.click(".tabs button:has-text('quick')")
    page.shown(".lanes .main-svg").first.wait_for()
    assert page.text(".run .speed b") == "100"
    assert page.text(".showing").endswith("10.0 ms")


def test_a_wait_that_brief_calls_cut_into_pieces_is_labelled_once(view, tmp_path):
    baseline, workers, *_ = unpack(tmp_path)
    nsysan.report(baseline, workers, output=tmp_path / "c.html")
    labels = view(tmp_path / "c.html").shown(".strips").evaluate("plot => plot.data.at(-1).text")
    (wait,) = [label for label in labels if label.startswith("Wait")]
    assert float(wait.removesuffix(" ms").split()[-1]) == pytest.approx(500, rel=0.05)


def test_comparison_sets_the_prediction_beside_the_measurement(recorded, tmp_path):
    paths = recorded("long-workers"), recorded("streams")
    nsysan.report(*paths, output=tmp_path / "c.html")
    run = nsysan.compare(*paths).runs[1]
    table = everything_in(tmp_path / "c.html").split("Predicted against measured")[1]
    table = table.split("</table>")[0]
    assert f">{run.predicted.expected:.3g} <" in table and f">{run.steps_per_s:.3g}<" in table


def test_files_named_as_ranks_get_the_heat_map_and_the_straggler(recorded, view, tmp_path):
    nsysan.report(recorded("rank0"), recorded("rank1"), output=tmp_path / "job.html")
    page = view(tmp_path / "job.html")
    assert page.text("h1") == "The straggler is rank 1."
    assert page.texts(".tabs button") == ["rank1", "rank0"]

    def cells():
        return page.shown(".heat-map").evaluate("plot => plot.data[0].z")

    waiting, late = cells()
    assert len(waiting) == 10 and min(waiting) > 50 * MS and max(late) < 5 * MS
    page.click("[data-measure=compute]")
    page.shown("[data-measure=compute][aria-pressed=true]").wait_for()
    assert cells()[1] == pytest.approx([49 * MS] * 10, rel=0.1)


def test_other_numbers_after_rank_are_runs_to_compare(recorded, tmp_path):
    paths = [shutil.copy(recorded("graph"), tmp_path / f"lora-rank{n}.sqlite") for n in (8, 16)]
    nsysan.report(*paths, output=tmp_path / "c.html")
    assert "2 runs compared" in everything_in(tmp_path / "c.html")


def test_one_trace_of_two_ranks_names_the_straggler(recorded, tmp_path):
    nsysan.report(recorded("two-processes"), output=tmp_path / "job.html")
    text = everything_in(tmp_path / "job.html")
    assert "The straggler is pid 2513" in text and '"straggler":"pid 2513"' in text


def test_ranks_command_writes_a_page_that_loads(recorded, cli, view, tmp_path):
    page = tmp_path / "job.html"
    assert cli("ranks", recorded("two-processes"), "--report", page).code == 0
    assert view(page).shown(".heat-map image").count() == 1


def test_pytorch_profiler_trace_loads_and_says_what_it_lacks(recorded, view, tmp_path):
    nsysan.report(recorded("workers.pt.trace"), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert "Ranges, operators" in page.texts(".lane-labels span")
    assert "OS calls\nnot recorded" in page.text(".facts dl")
