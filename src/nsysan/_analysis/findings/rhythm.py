"""Whether a cost falls on every step, on every Nth, or on a few."""

from dataclasses import dataclass

import numpy as np

from nsysan._intervals import Array

_STRUCK = 0.25  # of the worst step's cost
_CONCENTRATED = 0.8
_MIN_STEPS = 4


@dataclass(frozen=True)
class Rhythm:
    stalls: int
    period: int | None
    each_ns: int


def find_rhythm(cost_by_step: Array) -> Rhythm | None:
    """None where the cost is spread over the steps."""
    struck = cost_by_step > _STRUCK * cost_by_step.max()
    in_stalls = int(cost_by_step[struck].sum())
    if len(struck) < _MIN_STEPS or not 0 < struck.mean() <= 0.55:
        return None
    if in_stalls < _CONCENTRATED * cost_by_step.sum():
        return None
    # A stall may straddle the edge between two steps.
    onsets = np.flatnonzero(struck & ~np.append(False, struck[:-1]))
    spacing = np.diff(onsets)
    period = int(np.bincount(spacing).argmax()) if len(spacing) else 0
    regular = (
        period > 0
        and np.mean(spacing == period) >= 0.75
        and onsets[0] <= period
        and len(struck) - onsets[-1] <= period + 1
    )
    return Rhythm(len(onsets), period if regular else None, in_stalls // len(onsets))
