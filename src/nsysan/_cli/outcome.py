"""How `profile` and `demo` end: the diagnosis or the comparison, and the page."""

from pathlib import Path

from nsysan._cli import output
from nsysan._model.options import Options
from nsysan._render.console import printable, stdout
from nsysan._render.terminal import compare as compare_view
from nsysan._render.terminal import diagnose as diagnose_view
from nsysan._session.compare import compare, open_sides
from nsysan._session.session import Session


def conclude(traces: list[Path], page: Path, *, open_browser: bool = False) -> None:
    from nsysan._cli.report import show_in_browser
    from nsysan._session.report import write_report

    sides = open_sides(traces, Options())
    if len(sides) == 1:
        diagnosis = sides[0].sessions[0].diagnosis
        output.emit(diagnosis, "terminal", lambda: diagnose_view.show(diagnosis))
    else:
        comparison = compare(sides)
        output.emit(comparison, "terminal", lambda: compare_view.show(comparison))
    write_report(sides, page)
    stdout().print(f"\nReport: {printable(str(page))}", soft_wrap=True)
    if open_browser:
        show_in_browser(page)


def export_perfetto(trace: Path, target: Path, nsys: str | None) -> None:
    from nsysan._session.report import write_perfetto

    write_perfetto(Session(trace, Options(), nsys), target)
