"""Read the stacks of this process's other threads, without putting it at risk."""

from __future__ import annotations

import _thread
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress

#: Function, file and line of each frame, the innermost first.
Stack = tuple[tuple[str, str, int], ...]
_DEEPEST = 1000
_threshold = 0  # the program's, while ours is in place


def in_background(function: Callable[..., object], *args: object) -> None:
    with suppress(RuntimeError):  # not `threading`, which the program can see
        _thread.start_new_thread(function, args)


def stacks() -> dict[int, Stack]:
    """By `threading.get_ident`."""
    global _threshold
    if sys.version_info >= (3, 12):
        return _read()
    # Here, reading a frame can set off a collection, in which its thread returns and frees it: a
    # crash. Not gc.disable(), whose state the program may save and restore meanwhile.
    _threshold = gc.get_threshold()[0]
    gc.set_threshold(0)
    try:
        return _read()
    finally:
        _resume_collections()


def _read() -> dict[int, Stack]:
    found, frames = {}, sys._current_frames()
    del frames[_thread.get_ident()]
    while frames:  # A frame that is held keeps the program's tensors alive, so none is for long.
        thread, frame = frames.popitem()
        stack: list[tuple[str, str, int]] = []
        while len(stack) < _DEEPEST:
            code = frame.f_code
            stack.append((code.co_name, code.co_filename, frame.f_lineno or 0))
            if frame.f_back is None:
                break
            frame = frame.f_back
        found[thread] = tuple(stack)
    return found


def _resume_collections() -> None:
    global _threshold
    if _threshold and not gc.get_threshold()[0]:
        gc.set_threshold(_threshold)
    _threshold = 0


os.register_at_fork(after_in_child=_resume_collections)
