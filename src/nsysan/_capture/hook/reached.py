"""For a rehearsal: end the loops that it has marked, and note which lines run."""

from __future__ import annotations

import builtins
import json
import os
import sys
from collections import Counter
from functools import cache
from types import CodeType, FrameType
from typing import Any

from .messages import note

TURNS = 4  # of each loop around the training
_turns: Counter[tuple[str, int]] = Counter()
_TOOL = 4  # Python sets this id aside for nobody.
_real = cache(os.path.realpath)


def record(aspect: str, key: str, value: object) -> None:
    note("rehearsal", json.dumps([aspect, key, value]).encode() + b"\n")


def install(files: list[str]) -> None:
    def on_call(frame: FrameType, event: str, _: object) -> Any:
        return _on_line if _real(frame.f_code.co_filename) in files else None

    def on_new_line(code: CodeType, number: int) -> Any:
        if _real(code.co_filename) in files:
            _ran(code.co_filename, number)
        return monitor.DISABLE

    vars(builtins)["_nsysan_goes_on"] = _goes_on
    # Forked workers inherit either. From Python 3.12 on, a trace can slow a program 40 times.
    monitor: Any = getattr(sys, "monitoring", None)
    if files and monitor:
        monitor.use_tool_id(_TOOL, "nsysan")
        monitor.register_callback(_TOOL, monitor.events.LINE, on_new_line)
        monitor.set_events(_TOOL, monitor.events.LINE)
    elif files:
        sys.settrace(on_call)


def _goes_on() -> bool:
    """In the test of a `while`."""
    frame = sys._getframe(1)
    _turns[loop := (frame.f_code.co_filename, frame.f_lineno)] += 1
    return _turns[loop] % (TURNS + 1) != 0


def _on_line(frame: FrameType, event: str, _: object) -> Any:
    _ran(frame.f_code.co_filename, frame.f_lineno)
    return _on_line


@cache
def _ran(file: str, number: int) -> None:
    record("lines", f"{_real(file)}:{number}", True)
