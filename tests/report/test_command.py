"""`nsysan report`: where it writes, and what it leaves alone."""

import pytest
from report.jobs import unmapping
from report.viewer import everything_in


@pytest.fixture
def path(trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unmapping(trace)
    return trace.write()


def test_is_named_after_the_trace_and_replaces_an_earlier_report(path, cli, tmp_path):
    assert cli("report", path) == (0, "Report: trace.html\n", "")
    assert cli("report", path, "--window", "0ms:21ms").code == 0
    assert [file.name for file in tmp_path.iterdir()] == ["trace.html"]
    assert "over 2 steps" in everything_in(tmp_path / "trace.html")


def test_never_replaces_another_file(path, cli):
    before = path.read_bytes()
    code, _, err = cli("report", path, "-o", path)
    assert code == 2 and "is not an nsysan report" in err
    assert path.read_bytes() == before


def test_bad_trace_leaves_the_earlier_report(path, cli, tmp_path):
    cli("report", path)
    before = (tmp_path / "trace.html").read_bytes()
    path.write_text("not a trace")
    assert cli("report", path).code == 2
    assert (tmp_path / "trace.html").read_bytes() == before


def test_open_hands_the_file_to_a_browser_and_says_if_there_is_none(
    path, cli, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr("webbrowser.open", asked.append)
    code, _, err = cli("report", path, "--open")
    assert asked == [(tmp_path / "trace.html").resolve().as_uri()]
    assert code == 0 and "No browser could be opened" in err


def test_a_lone_kernel_has_a_page_that_claims_no_speed(trace, cli, tmp_path):
    assert cli("report", trace.kernel(5, 6).write(), "-o", tmp_path / "page.html").code == 0
    assert "No steps were found" in everything_in(tmp_path / "page.html")
