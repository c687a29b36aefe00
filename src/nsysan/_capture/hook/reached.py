"""For a rehearsal: end the loops that it has marked, and note which lines run."""

from __future__ import annotations

import builtins
import json
import os
import sys
from collections import Counter
from functools import cache
from types import FrameType
from typing import Any

from .messages import note

TURNS = 4  # of each loop around the training
_turns: Counter[tuple[str, int]] = Counter()
_seen: set[tuple[str, int]] = set()
_real = cache(os.path.realpath)


def record(aspect: str, key: str, value: object) -> None:
    note("rehearsal", json.dumps([aspect, key, value]).encode() + b"\n")


def install(files: list[str]) -> None:
    def on_call(frame: FrameType, event: str, _: object) -> Any:
        return _on_line if _real(frame.f_code.co_filename) in files else None

    vars(builtins)["_nsysan_goes_on"] = _goes_on
    if files:  # Forked workers inherit it.
        sys.settrace(on_call)


def _goes_on() -> bool:
    """In the test of a `while`."""
    frame = sys._getframe(1)
    _turns[loop := (frame.f_code.co_filename, frame.f_lineno)] += 1
    return _turns[loop] % (TURNS + 1) != 0


def _on_line(frame: FrameType, event: str, _: object) -> Any:
    if (line := (frame.f_code.co_filename, frame.f_lineno)) not in _seen:
        _seen.add(line)
        record("lines", f"{_real(line[0])}:{line[1]}", True)
    return _on_line
