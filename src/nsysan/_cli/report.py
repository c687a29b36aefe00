import re
from pathlib import Path
from typing import Annotated

import typer

from nsysan._cli import flags


def report(
    traces: Annotated[
        list[Path],
        typer.Argument(
            metavar="TRACE...", help="A trace, several to compare, or the ranks of a job."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="[default: TRACE's name with .html, or comparison.html, in this folder]",
        ),
    ] = None,
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """One HTML file with the verdict, the plan and the timeline. It needs no network."""
    from nsysan._model.options import Options
    from nsysan._render.console import printable, stdout
    from nsysan._session.compare import open_sides
    from nsysan._session.report import write_report

    sides = open_sides(traces, Options(gpu, window, step_name, input_name), nsys, not no_cache)
    name = _default_name(traces)
    page = output / name if output and output.is_dir() else output or Path(name)
    write_report(sides, page)
    stdout().print(f"Report: {printable(str(page))}", soft_wrap=True)
    if open_browser:
        show_in_browser(page)


def show_in_browser(page: Path) -> None:
    import webbrowser

    from nsysan._render.console import say

    if not webbrowser.open(page.resolve().as_uri()):
        say(f"No browser could be opened here. Copy {page} to a machine that has one.", "yellow")


def _default_name(traces: list[Path]) -> str:
    if len(traces) > 1:
        return "comparison.html"
    name = traces[0].name or traces[0].resolve().name
    stem = re.sub(r"(\.pt\.trace)?\.(nsys-rep|qdrep|sqlite|json)(\.[gx]z)?$", "", name)
    return f"{stem or 'report'}.html"
