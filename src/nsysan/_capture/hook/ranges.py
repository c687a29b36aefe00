"""The capture ranges of one run.

Nobody knows beforehand whether a program has steps or will start the profiler itself, and it
cannot be run twice. So recording starts with the program, and starts afresh whenever something
with a better claim turns up. The last range is the one that is kept.
"""

from __future__ import annotations

from .state import State
from .switch import Switch

# Claims, weakest first. Each can begin one range. nsys is promised more, so that it imports none
# while the job runs.
STARTUP, BATCHES, UPDATES, PROGRAM = 1, 2, 3, 4
RANGES = 5


def begin(state: State, switch: Switch, claim: int) -> None:
    end(state, switch)
    switch.turn(on=True)
    restart(state, claim)


def restart(state: State, claim: int) -> None:
    state.ranges += 1
    state.recording, state.claim, state.members = True, claim, []
    state.sealed, state.stop_at, state.stepping = False, None, []


def end(state: State, switch: Switch) -> None:
    if state.recording:
        switch.turn(on=False)
        state.recording = False
