"""One line on the terminal while a stage runs, erased when it ends."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

SHOWN = threading.Event()  # cleared in workers, which share their coordinator's terminal
SHOWN.set()
_lines: list[tuple[Any, Any]] = []  # the display and the task of each open stage


@contextmanager
def stage(text: str) -> Iterator[None]:
    """Stages may nest: the innermost shows. `text` must not come from a trace."""
    if not _owns_terminal():
        yield
        return
    from rich import progress as bars
    from rich.console import Console

    with ExitStack() as stack:
        if _lines:
            line, outer = _lines[-1]
            line.update(outer, visible=False)
            stack.callback(line.update, outer, visible=True)
        else:
            columns = bars.Progress.get_default_columns()[:3]
            line = bars.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            stack.enter_context(line)
        _lines.append((line, line.add_task(text, total=None)))
        stack.callback(lambda: line.remove_task(_lines.pop()[1]))
        yield


@contextmanager
def hidden() -> Iterator[None]:
    """While the terminal is another program's."""
    with ExitStack() as stack:
        if SHOWN.is_set():
            stack.callback(SHOWN.set)
        SHOWN.clear()
        yield


def expect(total: int) -> None:
    """Give the present stage a bar, of so many units."""
    for line, task in _lines[-1:]:
        line.update(task, total=total, completed=0)


def advance(units: int) -> None:
    for line, task in _lines[-1:]:
        line.advance(task, units)


def _owns_terminal() -> bool:
    on_main = threading.current_thread() is threading.main_thread()
    # While a line is shown, stderr is rich's stand-in, which may deny being a terminal.
    return bool(SHOWN.is_set() and on_main and (_lines or (sys.stderr and sys.stderr.isatty())))
