"""Hear of garbage collections without putting the job at risk.

Before 3.12, nsys's sampler can set off a collection while it reads another thread's frames. Any
Python that runs then may let that thread go on and free them, and the job crashes.
"""

from __future__ import annotations

import gc
import operator
import sys
import threading
from collections.abc import Callable
from functools import partial

Callback = Callable[[str, dict[str, int]], None]


def listen(callback: Callback) -> None:
    gc.callbacks.append(callback if sys.version_info >= (3, 12) else _on_python_threads(callback))


def _on_python_threads(callback: Callback) -> Callback:
    """Made of built-ins alone: even an `if` in Python could give up the GIL."""
    threads = vars(threading)["_active"]
    is_known = map(threads.__contains__, iter(threading.get_ident, None))
    chosen = map((operator.is_, callback).__getitem__, is_known)  # `is_` does nothing
    guarded: Callback = type("Guarded", (), {"__call__": property(partial(next, chosen))})()
    return guarded
