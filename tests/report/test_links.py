"""A link lands on what it names."""

import shutil
from pathlib import Path

import pytest
from analysis.test_work import LORA, job, launch, layers
from report.jobs import MS, US, flickering, session
from report.links import follow_all
from report.test_tuning import RESULT
from report.viewer import everything_in, frames

import nsysan
from nsysan._session import report as _reporting

SAMPLES = sorted((Path(__file__).parents[2] / "reports").glob("*.html"))


def kinds(visits):
    return {key for visit in visits for key in visit} & {"find", "start", "at", "rank", "measure"}


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.name)
def test_every_link_of_the_sample_reports(file, view):
    page = view(file)
    visits, astray = follow_all(page)
    assert astray == [] and len(visits) > 400 and kinds(visits) == {"find", "start", "at"}


def test_every_link_of_a_ranks_page(recorded, cli, view, tmp_path):
    files = recorded("nccl-rank0"), recorded("nccl-rank2")
    assert cli("ranks", *files, "--jobs", 1, "--report", tmp_path / "job.html").code == 0
    page = view(tmp_path / "job.html")
    visits, astray = follow_all(page)
    assert astray == [] and kinds(visits) == {"find", "start", "at", "rank", "measure"}

    for row, name in enumerate(("rank 0", "rank 2")):
        steps = nsysan.open(files[row]).steps().steps
        for column in (0, 7, len(steps) - 1):
            page.click_cell(row, column)
            step = steps[column]
            start, end = step.start_ns - steps[0].start_ns, step.end_ns - steps[0].start_ns
            assert page.text(".of-run") == name and page.in_sight(".of-run")
            assert frames(page.span, start, end, 1.1)


def test_ranks_whose_files_have_one_name_each_lead_to_their_own(recorded, cli, view, tmp_path):
    for host, name in (("a", "rank0"), ("b", "rank1")):
        (tmp_path / "job" / host).mkdir(parents=True)
        shutil.copy(recorded(name), tmp_path / "job" / host / "train.sqlite")
    assert cli("ranks", tmp_path / "job", "--jobs", 1, "--report", tmp_path / "job.html").code == 0
    page = view(tmp_path / "job.html")
    for name, waits in (("a/train.sqlite", True), ("b/train.sqlite", False)):
        page.click(f".rank-table tr:has-text('{name}')")
        assert page.text(".of-run") == name
        assert (page.text(".run .badge") == "Waiting for another rank") == waits


def test_a_tuning_leads_to_its_profiles_after_their_files_are_gone(recorded, view, tmp_path):
    files = [Path(shutil.copy(recorded(name), tmp_path)) for name in ("item", "graph")]
    profiles = [session(file) for file in files]
    rates = [f"{each.diagnosis.trace.steps_per_s:.3g}" for each in profiles]
    for file in files:
        file.unlink()
    _reporting.write_tuning_report(RESULT, tmp_path / "page.html", profiles)
    page = view(tmp_path / "page.html")
    for when, rate in (("after", rates[1]), ("before", rates[0])):
        page.click(f"button:text-is('The timeline {when}')")
        assert page.text(".of-run").lower() == when and page.in_sight(".of-run")
        assert float(page.text(".run .speed b").replace(",", "")) == pytest.approx(
            float(rate), 0.01
        )
    page.shown(".strips").click(position={"x": 3, "y": 55})
    page.settle()
    assert page.text(".of-run") == "After" and page.in_sight(".of-run")


def test_a_large_trace_keeps_one_of_all_that_its_tables_list(trace, view, tmp_path, monkeypatch):
    monkeypatch.setattr(_reporting, "MARKS", 6000)
    flickering(trace).kernel(20 * MS + 5 * US, 20 * MS + 6 * US, "rare", stream=8)
    trace.range("seldom", 30 * MS + 10 * US, 30 * MS + 20 * US)
    trace.range("in a helper", 30 * MS, 31 * MS, thread=999)
    nsysan.report(trace.write(), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    visits, astray = follow_all(page)
    assert page.shown(".aggregated").count() == 1 and astray == []
    assert {"rare", "seldom"} <= {visit["says"] for visit in visits}
    assert "in a helper <small>not on the timeline" in everything_in(tmp_path / "page.html")


def test_memory_layers_and_less_work_are_reached_from_the_first_screen(trace, cli, view, tmp_path):
    path = job(trace, LORA, warm_up=layers).write()
    nsysan.report(path, output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert "5.00 GB at its peak" in page.text(".budget") and "tokens/s" in page.text(".speed")
    visits, astray = follow_all(page)
    assert astray == [] and {"memory", "work", "layers", "savings"} <= {
        v["focused"] for v in visits
    }
    (padding,) = [visit for visit in visits if visit["says"].startswith("Pad each batch")]
    assert padding["focused"].startswith("fix-")
    said = cli("diagnose", path, "--markdown").out
    assert "**Memory:** 5.00 GB" in said and "#### Pad each batch" in said


def test_a_trap_in_the_plans_card_leads_to_its_advice(trace, tmp_path):
    slow = "cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1"
    path = job(trace, None, lambda loop: (launch(loop, 200), launch(loop, 196, slow))).write()
    (trap,) = [each for each in nsysan.open(path).diagnose().opportunities if not each.advice.fix]
    nsysan.report(path, output=tmp_path / "page.html")
    text = everything_in(tmp_path / "page.html")
    assert f'data-at="fix-{trap.id}"' in text and f'data-place="fix-{trap.id}"' in text
