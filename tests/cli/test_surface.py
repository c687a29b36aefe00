"""What the docs promise. A line of surface.txt goes only with an upgrade step in the changelog."""

import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import nsysan
from nsysan import _api
from nsysan._analysis.findings.registry import KINDS
from nsysan._analysis.fixes.registry import FIXES, PERMITS, PREDICTED
from nsysan._cli.app import app
from nsysan._model.causes import Cause
from nsysan._results.tuning import Tuning

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
MANUAL = "".join(PAGES.values())


def keys(kind, path):
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            yield f"{path}.{field.name}"
            yield from keys(hints[field.name], f"{path}.{field.name}")
    for argument in typing.get_args(kind):
        yield from keys(argument, path)


def keywords(function):
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.VAR_KEYWORD:
            yield from eval(each.annotation.removeprefix("Unpack"), vars(_api))[0].__annotations__
        elif each.kind is each.KEYWORD_ONLY:
            yield name


def surface():
    """Each line, with the word by which a page would show it."""
    for name, command in app.commands.items():
        flags = (flag for each in command.params for flag in each.opts if flag.startswith("-"))
        yield from ((f"nsysan {name} {flag}", flag) for flag in flags)
    things = {name: getattr(nsysan, name) for name in nsysan.__all__} | {"tune": Tuning}
    things |= {f"Trace.{n}": f for n, f in vars(nsysan.Trace).items() if not n.startswith("_")}
    for name, thing in things.items():
        yield from ((line, line.rpartition(".")[2]) for line in [name, *keys(thing, name)])
        if inspect.isfunction(thing):
            yield from ((f"{name}({word})", word) for word in keywords(thing))
    helpers = re.findall(r'"(\w+)"', (ROOT / "src/nsysan/torch/__init__.py").read_text())
    ids = {"nsysan.torch": helpers, "fix": FIXES, "predict --fix": PREDICTED, "--allow": PERMITS}
    ids |= {"finding": [kind.id for kind in KINDS], "cause": [cause.id for cause in Cause]}
    yield from ((f"{kind} {id_}", id_) for kind, some in ids.items() for id_ in some)


def is_shown(word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", MANUAL) is not None


def test_what_the_docs_show_is_what_was_promised():
    shown = sorted(line for line, word in surface() if is_shown(word))
    assert shown == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_all_but_two_spellings_of_flags_is_in_the_docs():
    assert {word for _, word in surface() if not is_shown(word)} == {"--output", "-y"}


def test_every_json_key_is_documented():
    pages = "".join(PAGES[ROOT / "docs" / f"{n}.md"] for n in ("json", "api", "ranks", "tune"))
    names = {word for line, word in surface() if re.fullmatch(r"(?!Trace)\w+(\.\w+)+", line)}
    assert {name for name in names if not re.search(rf"`{name}(\[\])?`", pages)} == set()


def test_the_table_of_fixes_is_the_registry():
    assert subprocess.call([sys.executable, ROOT / "scripts" / "fix-table", "--check"]) == 0


def test_every_link_between_pages_lands():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", PAGES[page])
        return {"", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)}

    links = [
        ((page.parent / file).resolve() if file else page, anchor)
        for page, text in PAGES.items()
        for file, anchor in re.findall(r"\]\(([\w./]+\.md)?#?([\w-]*)\)", text)
    ]
    assert len(links) > 50
    assert [link for link in links if link[0] not in PAGES or link[1] not in anchors(link[0])] == []


def test_a_class_name_has_one_meaning():
    files = (ROOT / "src").rglob("*.py")
    names = [name for file in files for name in re.findall(r"(?m)^class (\w+)", file.read_text())]
    assert {name for name in names if names.count(name) > 1} == set()
