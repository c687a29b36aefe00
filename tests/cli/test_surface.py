"""What programs rely on. Lines of surface.txt may be added, but never changed or removed."""

import dataclasses
import inspect
import typing
from pathlib import Path

import typer

import nsysan
from nsysan._cli.app import app

PROMISED = Path(__file__).with_name("surface.txt")
DOCS = Path(__file__).parents[2] / "docs"


def keys(kind, path):
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            yield f"{path}.{field.name}"
            yield from keys(hints[field.name], f"{path}.{field.name}")
    for argument in typing.get_args(kind):
        yield from keys(argument, path)


def surface():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"nsysan {name} {flag}" for each in command.params for flag in each.opts)
    for name in nsysan.__all__:
        thing = getattr(nsysan, name)
        yield name
        yield from keys(thing, name)
        functions = vars(thing) if thing is nsysan.Trace else {name: thing}
        for called, function in functions.items():
            if inspect.isfunction(function) and not called.startswith("_"):
                yield from (f"{called}({each})" for each in inspect.signature(function).parameters)


def test_the_public_surface_is_what_was_promised():
    assert sorted(surface()) == PROMISED.read_text().splitlines()


def test_every_json_key_is_documented():
    pages = "".join((DOCS / page).read_text() for page in ("json.md", "api.md", "ranks.md"))
    names = {line.rpartition(".")[2] for line in surface() if "." in line}
    assert {
        name for name in names if f"`{name}`" not in pages and f"`{name}[]`" not in pages
    } == set()
