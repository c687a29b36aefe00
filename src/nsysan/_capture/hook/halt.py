"""Hold the loop between two steps, where nsysan can end the job."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from .state import StateFile, is_alive


class Halt:
    def __init__(self, shared: StateFile) -> None:
        self._shared = shared
        self._patience_s = 1.0

    def between_steps(self) -> None:
        stop_at = self._shared.read().stop_at
        if stop_at is None or time.monotonic() < stop_at:
            return
        for stream in (sys.stdout, sys.stderr):  # SIGTERM would lose what they hold.
            with suppress(Exception):
                stream.flush()
        with self._shared.edit() as state:
            state.halted.append(os.getpid())
        try:
            self._wait()
        except Exception as error:
            vars(error)["raised_by_the_job"] = not isinstance(error, OSError)  # its SIGTERM handler
            raise

    def _wait(self) -> None:
        """Another rank may be a step ahead, and need this one to get there."""
        pid, deadline = os.getpid(), time.monotonic() + self._patience_s
        self._patience_s *= 2
        while pid in (state := self._shared.read()).halted:
            alone = time.monotonic() > deadline and not state.all_halted()
            if alone or not is_alive(state.owner):
                with self._shared.edit() as state:
                    if not (alone and state.all_halted()):
                        state.halted = [each for each in state.halted if each != pid]
            time.sleep(0.02)
