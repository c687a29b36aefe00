"""The capture ranges of one run.

Nobody knows beforehand whether a program has steps or will start the profiler itself, and it
cannot be run twice. So recording starts with the program, and starts afresh whenever something
with a better claim turns up. nsys writes a report for each range; nsysan keeps the chosen one.
"""

from __future__ import annotations

from .state import State
from .switch import Switch

# Claims, weakest first. Each can begin one range.
STARTUP, BATCHES, UPDATES, PROGRAM = 1, 2, 3, 4
RANGES = 4


def begin(state: State, switch: Switch, claim: int) -> None:
    end(state, switch)
    switch.turn(on=True)
    state.ranges += 1
    state.recording, state.chosen, state.claim, state.members = True, state.ranges, claim, []


def end(state: State, switch: Switch) -> None:
    if state.recording:
        switch.turn(on=False)
        state.recording = False


def use_up(state: State, switch: Switch) -> None:
    """nsys writes its reports only after the last range it was promised, or when the job ends."""
    end(state, switch)
    while state.ranges < RANGES:
        switch.turn(on=True)
        switch.turn(on=False)
        state.ranges += 1
