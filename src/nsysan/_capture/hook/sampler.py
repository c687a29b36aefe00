"""Mark the stack of each Python thread, a hundred times a second while nsys records.

nsys's own sampler crashes jobs before Python 3.12, and takes nothing on Pythons newer than it is.
"""

from __future__ import annotations

import atexit
import threading
import time
from contextlib import suppress

from .marks import Event, MarkWriter, event
from .places import Places
from .sampling import Stack, in_background, stacks
from .state import StateFile

_PERIOD_S = 0.01
_LOOK_S = 0.25  # for whether nsys records; the first step waits longer than this
_MOST_REMEMBERED = 20_000


class Sampler:
    def __init__(self, shared: StateFile, marks: MarkWriter, places: Places) -> None:
        self._shared, self._marks, self._places = shared, marks, places
        self._events: dict[tuple[int, Stack], Event] = {}
        self._running = True

    def start(self) -> None:
        atexit.register(setattr, self, "_running", False)
        in_background(self._run)

    def _run(self) -> None:
        with suppress(Exception):  # The job goes on without samples.
            while self._running and not (state := self._shared.read()).closed:
                if not (state.whole or state.recording):
                    time.sleep(_LOOK_S)
                    continue
                until = time.monotonic() + 4 * _LOOK_S
                while self._running and (now := time.monotonic()) < until:
                    # By the clock, or code that holds on to the GIL would get fewer samples.
                    time.sleep(_PERIOD_S - now % _PERIOD_S)
                    self._sample()

    def _sample(self) -> None:
        known = vars(threading)["_active"]
        for ident, stack in stacks().items():
            if thread := getattr(known.get(ident), "native_id", None):
                self._marks.mark(self._events.get((thread, stack)) or self._event(thread, stack))

    def _event(self, thread: int, stack: Stack) -> Event:
        """nsys stores a registered text once, however often it is marked."""
        mark = event("stack", thread=thread, stack=self._places.listed(stack))
        if len(self._events) < _MOST_REMEMBERED:
            mark = self._events[thread, stack] = self._marks.registered(mark)
        return mark
