"""Every trap, and which of them a trace shows."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.traps import (
    again,
    communication,
    debugging,
    fallbacks,
    on_cpu,
    small_launches,
    syncs,
)
from nsysan._analysis.traps.signs import NEVER, Signs
from nsysan._analysis.traps.trap import Trap
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, join
from nsysan._model.events import NONE

# Of two that explain the same time, the earlier is told first.
_KINDS = (again, debugging, communication, on_cpu, syncs, fallbacks, small_launches)
TRAPS = {trap.id: trap for kind in _KINDS for trap in kind.TRAPS}


@dataclass(frozen=True)
class Sighting:
    trap: Trap
    during: Intervals
    drains: Array  # a mask over those of the attribution, and one more for NONE
    frames: Array  # as `Signs.under`


def find_sightings(attribution: Attribution, device: int, traits: set[str]) -> list[Sighting]:
    signs, drains, found = Signs(attribution, device), attribution.drains, []
    for trap in (each for each in TRAPS.values() if traits.issuperset(each.only)):
        during = trap.shows(signs) if trap.shows else NEVER
        frames = signs.under(trap.frames or "(?!)")
        if trap.owns and trap.frames:
            during = join(during, signs.frames(trap.frames))
        elif not signs.again(signs.instants(frames != NONE)):  # an import, or a model that loads
            frames[:] = NONE
        if (seen := signs.instants(frames != NONE).clip(*signs.span)) or during.clip(*signs.span):
            inside = during.contains(drains.start) | (seen.within(drains.start, drains.end) > 0)
            found.append(Sighting(trap, during, np.append(inside, False), frames))
    return found
