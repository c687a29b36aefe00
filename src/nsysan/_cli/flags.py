"""The flags that the analysis commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nsysan._session.session import Session

TraceFile = Annotated[
    Path,
    typer.Argument(metavar="TRACE", help="A .sqlite, .nsys-rep or PyTorch Profiler .json[.gz]."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]
Gpu = Annotated[int | None, typer.Option(metavar="N", help="Only this GPU.")]
Window = Annotated[
    str | None,
    typer.Option(
        metavar="WHICH",
        help="steps, gpu, or START:END such as 1.5s:2s.  [default: steps, else gpu]",
    ),
]
StepName = Annotated[str | None, typer.Option(metavar="REGEX", help="The range that marks a step.")]
InputName = Annotated[
    str | None, typer.Option(metavar="REGEX", help="The range that loads a batch.")
]
Nsys = Annotated[str | None, typer.Option(metavar="PATH", help="The nsys that reads a .nsys-rep.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]


def open_session(
    trace: Path,
    gpu: int | None,
    window: str | None,
    step_name: str | None,
    input_name: str | None,
    nsys: str | None,
    no_cache: bool,
) -> "Session":
    from nsysan._model.options import Options
    from nsysan._session.session import Session

    return Session(trace, Options(gpu, window, step_name, input_name), nsys, not no_cache)
