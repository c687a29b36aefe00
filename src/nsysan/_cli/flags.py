"""The flags that the analysis commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from nsysan._base.errors import NsysanError
from nsysan._cli.output import Form

View: TypeAlias = dict[str, Any]  # keywords for the functions of `nsysan`

TraceFile = Annotated[
    Path,
    typer.Argument(metavar="TRACE", help="A .sqlite, .nsys-rep or PyTorch Profiler .json[.gz]."),
]


_Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_Csv = Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")]
_Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]


def form(json: _Json = False, csv: _Csv = False) -> Form:
    return any_form(json, csv)


def any_form(json: _Json = False, csv: _Csv = False, markdown: _Markdown = False) -> Form:
    if json + csv + markdown > 1:
        raise NsysanError("Choose one format: --json, --csv and --markdown exclude each other.")
    return "json" if json else "csv" if csv else "markdown" if markdown else "terminal"


def view(
    gpu: Annotated[int | None, typer.Option(metavar="N", help="Only this GPU.")] = None,
    window: Annotated[
        str | None,
        typer.Option(
            metavar="WHICH",
            help="steps, gpu, or START:END such as 1.5s:2s.  [default: steps, else gpu]",
        ),
    ] = None,
    step_name: Annotated[
        str | None, typer.Option(metavar="REGEX", help="The range that marks a step.")
    ] = None,
    input_name: Annotated[
        str | None, typer.Option(metavar="REGEX", help="The range that loads a batch.")
    ] = None,
    comm_name: Annotated[
        str | None, typer.Option(metavar="REGEX", help="More kernels that are communication.")
    ] = None,
    nsys: Annotated[
        str | None, typer.Option(metavar="PATH", help="The nsys that reads a .nsys-rep.")
    ] = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither read nor write the cache.")
    ] = False,
) -> View:
    chosen = {"gpu": gpu, "window": window, "step_name": step_name, "input_name": input_name}
    return {**chosen, "comm_name": comm_name, "nsys": nsys, "cache": not no_cache}


def sharing(
    **groups: Callable[..., object],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of each group. It gets what the group returns, under that name."""
    flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: object) -> None:
            made = {n: groups[n](**{flag: given.pop(flag) for flag in flags[n]}) for n in groups}
            command(**given, **made)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        shared = [flag for group in flags.values() for flag in group.values()]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return run

    return decorate


AllowNetwork = Annotated[
    bool, typer.Option("--allow-network", help="Let the runs that are thrown away connect.")
]
NoIsolation = Annotated[
    bool,
    typer.Option("--no-isolation", help="Let the runs that are thrown away change your files."),
]
