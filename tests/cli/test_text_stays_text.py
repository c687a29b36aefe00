"""Names from a trace are never obeyed: by a terminal, a spreadsheet, Markdown or a notebook."""

import csv
import io
import json
import shlex

import pytest
from analysis.loop import Loop
from markdown_it import MarkdownIt

import nsysan

ESCAPES = "\x1b[2J\x1b]0;x\x07\u202e"
LINKS = "<img src=x>[a](//x)|`*b*"


def stalled_in(name, trace, path=None):
    def job(loop, n):
        loop.compute(5)
        with loop.range(name):
            loop.work(20)

    return Loop(trace.gpu_name(name)).run(job, steps=4).write(path)


@pytest.mark.parametrize("flags", [["gaps"], ["gaps", "--csv"], ["diagnose", "--markdown"]])
def test_escape_codes_are_spelled_out(flags, trace, cli):
    code, out, err = cli(*flags, stalled_in(ESCAPES, trace))
    assert code == 0
    assert "x1b" in out
    assert not set("\x1b\x07\u202e") & set(out + err)


@pytest.mark.parametrize("command", ["gaps", "diagnose"])
def test_rich_markup_is_printed_as_it_is(command, trace, cli):
    assert "[/red]:smile:" in cli(command, stalled_in("[/red]:smile:", trace)).out


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_formula_in_csv_is_quoted(name, trace, cli):
    row = next(csv.DictReader(io.StringIO(cli("gaps", stalled_in(name, trace), "--csv").out)))
    assert row["range"] == f"'{name}"


def test_json_keeps_the_name_whole(trace, cli):
    result = json.loads(cli("gaps", stalled_in(ESCAPES, trace), "--json").out)
    assert result["devices"][0]["gaps"][0]["range"] == ESCAPES


def test_markdown_renders_the_name_as_text(trace, cli):
    out = cli("diagnose", stalled_in(LINKS, trace), "--markdown").out
    page = MarkdownIt("commonmark").enable("table").render(out)
    assert "&lt;img src=x&gt;[a](//x)|`*b*" in page
    assert "<img" not in page
    assert "<a " not in page


def test_the_notebook_view_escapes_html(trace):
    page = nsysan.open(stalled_in(LINKS, trace)).gaps()._repr_html_()
    assert "&lt;img" in page
    assert "<img" not in page


def test_the_next_command_is_quoted(trace, cli, tmp_path):
    path = stalled_in("work", trace, tmp_path / "a b; $(c).sqlite")
    suggestion = cli("gaps", path).out.splitlines()[-1].removeprefix("Next: ")
    assert shlex.split(suggestion) == ["nsysan", "diagnose", str(path)]
