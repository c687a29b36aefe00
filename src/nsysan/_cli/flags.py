"""The flags that commands share."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from nsysan._base.errors import NsysanError

_F = TypeVar("_F", bound=Callable[..., Any])
switch = partial(click.option, is_flag=True)
number = partial(click.option, type=float)
count = partial(click.option, type=click.IntRange(1), metavar="N")


def _together(*decorators: Any) -> Callable[[_F], _F]:
    return lambda command: reduce(lambda inner, each: each(inner), reversed(decorators), command)


def _choose_form(context: click.Context, flag: click.Parameter, given: bool) -> None:
    if context.params.setdefault("form", "terminal") != "terminal" and given:
        raise NsysanError("Choose one format: --json, --csv and --markdown exclude each other.")
    context.params.update({"form": flag.name} if given else {})


_form = partial(switch, expose_value=False, callback=_choose_form)
form = _together(
    _form("--json", help="Print JSON."), _form("--csv", help="Print the table as CSV.")
)
markdown = _form("--markdown", help="Print Markdown, for a pull request.")
trace = click.argument("trace", type=Path)
traces = click.argument("traces", metavar="TRACE...", type=Path, nargs=-1, required=True)
nsys = click.option("--nsys", metavar="PATH", help="The nsys to use.")
python = click.option("--python", metavar="PATH", help="Runs scripts.  [default: python on PATH]")
open_browser = switch("--open", "open_browser", help="Open the report in a browser.")
output = partial(click.option, "-o", "--output", type=Path)
#: Keywords for the functions of `nsysan`.
view = _together(
    click.option("--gpu", type=int, metavar="N", help="Only this GPU."),
    click.option(
        "--window",
        metavar="WHICH",
        help="steps, gpu, or START:END such as 1.5s:2s.  [default: steps, else gpu]",
    ),
    click.option("--step-name", metavar="REGEX", help="The range that marks a step."),
    click.option("--input-name", metavar="REGEX", help="The range that loads a batch."),
    click.option("--comm-name", metavar="REGEX", help="More kernels that are communication."),
    nsys,
    switch("--no-cache", "cache", callback=lambda _, __, given: not given, help="Use no cache."),
)
#: Of the commands that run a program.
running = _together(
    output(default=".", metavar="DIR", help="Where the files go.  [default: .]"),
    switch("--force", help="Replace an earlier run, rather than write NAME-2."),
    switch("--allow-network", help="Let the runs that are thrown away connect."),
    switch("--no-isolation", help="Let the runs that are thrown away change your files."),
    python,
    nsys,
)
