from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags
from nsysan._cli.output import emit


@click.command()
@flags.traces
@flags.output(metavar="FILE", help="[default: TRACE's name with .html, or comparison.html, here]")
@flags.open_browser
@flags.view
def report(traces: tuple[Path, ...], output: Path | None, open_browser: bool, **view: Any) -> None:
    """One HTML file with the verdict, the plan and the timeline. It needs no network.

    Give a trace, several to compare, or the ranks of a job.
    """
    name = _default_name(traces)
    page = output / name if output and output.is_dir() else output or Path(name)
    nsysan.report(*traces, output=page, **view)
    _present(page, open_browser)


def conclude(traces: list[Path], page: Path, *, open_browser: bool = False) -> None:
    """How `profile` and `demo` end: the diagnosis or the comparison, and the page."""
    from nsysan._model.options import Options
    from nsysan._render.terminal import compare, diagnose
    from nsysan._session.report import write_report
    from nsysan._session.session import Session

    session = None
    if len(traces) == 1:
        diagnosis = (session := Session(traces[0], Options())).diagnosis
        emit(diagnosis, "terminal", lambda: diagnose.show(diagnosis))
    else:
        comparison = nsysan.compare(*traces)
        emit(comparison, "terminal", lambda: compare.show(comparison))
    write_report(traces, Options(), page, session)
    print()
    _present(page, open_browser)


def _present(page: Path, open_browser: bool) -> None:
    import webbrowser

    from nsysan._render.console import printable, say, stdout

    stdout().print(f"Report: {printable(str(page))}", soft_wrap=True)
    if open_browser and not webbrowser.open(page.resolve().as_uri()):
        say(f"No browser could be opened here. Copy {page} to a machine that has one.", "yellow")


def _default_name(traces: tuple[Path, ...]) -> str:
    from nsysan._formats.registry import stem

    if len(traces) > 1:
        return "comparison.html"
    name = traces[0].name or traces[0].resolve().name
    return f"{stem(name) or 'report'}.html"
