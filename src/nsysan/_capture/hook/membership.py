"""One process's part in a capture that all the ranks under one nsys share."""

from __future__ import annotations

import os
import time

from . import ranges
from .state import StateFile
from .switch import Switch

_PATIENCE_S = 10
# nsys answers the launcher before the job's own process records, which on a GPU took up to 30 ms
# more and gives no sign. Going on at once loses the first step.
_SETTLE_S = 0.5


class Membership:
    def __init__(self, shared: StateFile) -> None:
        self._shared, self._switch = shared, Switch(shared.folder)

    def pause(self, claim: int) -> None:
        with self._shared.edit() as state:
            if state.claim < claim:
                ranges.end(state, self._switch)

    def join(self, claim: int) -> bool:
        """The first to arrive starts afresh. False if too late, or if another claim is better."""
        with self._shared.edit() as state:
            if state.claim < claim and not state.closed:
                ranges.begin(state, self._switch, claim)
                time.sleep(_SETTLE_S)  # under the lock, so that other ranks wait too
            if state.claim != claim or not state.recording:
                return False
            state.members.append(os.getpid())
            state.stepping.append(os.getpid())
            return True

    def leave(self) -> None:
        with self._shared.edit() as state:
            state.members = [pid for pid in state.members if pid != os.getpid()]

    def await_others(self, claim: int) -> bool:
        """Whether this process may end the capture. If not, a slower one will.

        Running ahead could leave a collective waiting for a rank that nsys is holding.
        """
        self.leave()
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            state = self._shared.read()
            if state.claim != claim:
                return False
            if not any(os.path.exists(f"/proc/{pid}") for pid in state.members):
                with self._shared.edit() as state:
                    if state.claim == claim:
                        ranges.end(state, self._switch)
                return True
            time.sleep(0.01)
        return False

    def finish(self, claim: int, *, seal: bool, stop_in: float | None) -> None:
        """`seal`: no better claim is expected, so the trace can be taken."""
        with self._shared.edit() as state:
            if state.claim == claim:
                ranges.end(state, self._switch)
                state.sealed = seal
                state.stop_at = None if stop_in is None else time.monotonic() + stop_in
