"""One line on the terminal while a stage takes long, erased when it ends."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

_QUIET_S = 0.25  # a quicker stage shows nothing
_FRAME_S = 0.1


@dataclass
class _Stage:
    text: str
    total: int | None = None
    done: int = 0
    over: threading.Event = field(default_factory=threading.Event)


_stages: list[_Stage] = []


@contextmanager
def stage(text: str) -> Iterator[None]:
    """Stages may nest: the innermost shows. `text` must not come from a trace."""
    if not _owns_terminal():
        yield
        return
    _stages.append(current := _Stage(text))
    painter = threading.Thread(target=_paint, args=(current,), daemon=True)
    if outermost := len(_stages) == 1:
        painter.start()
    try:
        yield
    finally:
        current.over.set()
        try:
            if outermost:
                painter.join()
        finally:
            _stages.pop()


def expect(total: int) -> None:
    """Give the present stage a bar, of so many units."""
    for current in _stages[-1:]:
        current.total, current.done = total, 0


def advance(units: int) -> None:
    for current in _stages[-1:]:
        current.done += units


def _owns_terminal() -> bool:
    """Workers share their parent's terminal, and would write over each other."""
    if not (sys.stderr and sys.stderr.isatty()):
        return False
    from multiprocessing import parent_process

    return threading.current_thread() is threading.main_thread() and parent_process() is None


def _paint(outer: _Stage) -> None:
    if outer.over.wait(_QUIET_S):
        return
    from rich import progress
    from rich.console import Console

    if not (console := Console(stderr=True)).is_interactive:
        return
    line = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with suppress(OSError), line:
        while not outer.over.is_set():
            shown = (_stages[-1:] or [outer])[0]
            task = line.add_task(shown.text, total=shown.total, completed=shown.done)
            outer.over.wait(_FRAME_S)
            line.remove_task(task)
