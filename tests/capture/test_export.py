import gzip
import json
import shutil
from pathlib import Path

import pytest
from capture.running import listing, query

REPORT = "NVIDIA Tegra Profiler Report\n"


@pytest.fixture(scope="module")
def real_report(profile):
    return profile("--", "sleep", "0.01").folder / "sleep.nsys-rep"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["a %p.b.nsys-rep", "a %p.b"], ids=["usual", "no-ending"])
def test_report_becomes_sqlite_under_a_literal_name(cli, real_report, here, name):
    shutil.copy(real_report, name)
    code, out, err = cli("export", name)
    assert (code, out, listing(here)) == (0, "", [name, "a %p.b.sqlite"])
    assert query("a %p.b.sqlite", "SELECT count(*) FROM OSRT_API")[0][0] > 0
    assert "It holds no environment" in err


def test_truncated_report_costs_the_earlier_export_nothing(cli, real_report, here):
    Path("cut.nsys-rep").write_bytes(real_report.read_bytes()[:2000])
    Path("cut.sqlite").write_text("old")
    code, _, err = cli("export", "cut.nsys-rep", "--force")
    assert (code, listing(here)) == (2, ["cut.nsys-rep", "cut.sqlite"])
    assert "truncated or damaged" in err
    assert Path("cut.sqlite").read_text() == "old"


@pytest.mark.parametrize(
    ("fault", "told"), [("too-old", "from a newer nsys"), ("disk-full", "The disk filled up")]
)
def test_failed_export_leaves_no_partial_file(cli, stand_in, tmp_path, fault, told):
    stand_in(fault)
    Path("job.nsys-rep").write_text(REPORT)
    code, _, err = cli("export", "job.nsys-rep")
    assert (code, listing(tmp_path)) == (2, ["job.nsys-rep"])
    assert told in err


def test_existing_file_is_replaced_only_by_force(cli, stand_in, gpu_export):
    Path("job.nsys-rep").write_text(REPORT)
    Path("job.sqlite").write_text("old")
    code, _, err = cli("export", "job.nsys-rep")
    assert (code, Path("job.sqlite").read_text()) == (2, "old")
    assert "--force" in err
    assert cli("export", "job.nsys-rep", "--force").code == 0
    kernels = "SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL"
    assert query("job.sqlite", kernels) == query(gpu_export, kernels) != []


def test_output_is_a_file_or_a_folder(cli, stand_in, tmp_path):
    Path("job.nsys-rep").write_text(REPORT)
    cli("export", "job.nsys-rep", "-o", "new/other.db")
    cli("export", "job.nsys-rep", "-o", "new")
    assert listing(tmp_path) == ["job.nsys-rep", "new/job.sqlite", "new/other.db"]


def test_report_is_analysed_itself_and_not_a_newer_sqlite_beside_it(cli, stand_in, recorded):
    Path("job.nsys-rep").write_text(REPORT)
    shutil.copy(recorded("long-workers"), "job.sqlite")
    assert json.loads(cli("steps", "job.nsys-rep", "--json").out)["count"] == 3


def test_perfetto_is_written_under_its_own_ending(cli, gpu_export, here):
    code, _, err = cli("export", gpu_export, "--to", "perfetto")
    assert (code, listing(here)) == (0, ["gpu.perfetto.json.gz"]), err
    assert json.loads(gzip.decompress(Path("gpu.perfetto.json.gz").read_bytes()))["traceEvents"]


@pytest.mark.parametrize(
    ("content", "arguments", "told"),
    [
        (None, [], "Cannot read trace"),
        ("", [], "trace is empty"),
        ("QuadD", [], "raw nsys stream"),
        ("{}", [], "neither an nsys report nor its SQLite export"),
        ("SQLite format 3\0".ljust(512, "\0"), [], "SQLite already"),
        ("SQLite format 3\0".ljust(512, "\0"), ["--scrub"], "Cannot scrub trace"),
        ("PK\x03\x04", [], "Unpack it with"),
        ("SQLite format 3\0", ["--scrub"], "trace is truncated"),
        (REPORT, ["--scrub", "--to", "perfetto"], "Scrub first"),
        (REPORT, ["-o", "trace", "--force"], "is the trace itself"),
        (REPORT, ["--nsys", "no-such-nsys"], "a .sqlite needs no nsys"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(cli, here, content, arguments, told):
    if content is not None:
        Path("trace").write_text(content)
    code, _, err = cli("export", "trace", *arguments)
    assert code == 2
    assert told in err
    assert [Path(name).read_text() for name in listing(here)] == [content] * (content is not None)
