"""Whether one rank holds the others up. The rules are all here.

Ranks in step all take as long, so a rank's length says nothing. Its own time does: the length
less the waiting. The straggler has the most, and the others make up the difference by waiting.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.thresholds import VERDICT_SHARE

Pattern: TypeAlias = Literal["straggler", "alike", "uneven", "unsure", "first_step", "turns"]

_SHARE_OF_ONE_STEP = 0.1
_SHARE_WITHOUT_STEPS = 0.05
_DOMINANCE = 8
_MARGIN = 2.0  # standard errors, beyond what the largest of so many ranks reaches by chance


@dataclass(frozen=True)
class Blame:
    pattern: Pattern
    suspect: int  # the row with the most own time
    costs: Array  # of each row: how much longer than it the typical other rank waits
    late: Array  # the columns in which the suspect is behind
    total_ns: int  # of a typical row
    spread_ns: int  # the typical rank's wait for whichever is last, over all columns


def assign_blame(length: Array, waiting: Array, *, steps: bool) -> Blame:
    """Takes two rows or more."""
    own, total = length - waiting, int(np.median(length.sum(axis=1)))
    behind = own - _median_of_others(own)
    waited = _median_of_others(waiting) - waiting
    # Both must show it. A capture that began late makes others wait with no more own time,
    # and work after the last collective is own time that nobody waits for.
    costs = np.minimum(behind.sum(axis=1), waited.sum(axis=1))
    suspect = int(np.argmax(costs))
    usual = np.median(length, axis=0)
    spread = int(min(behind.max(axis=0).sum(), waited.max(axis=0).sum()))
    late = behind[suspect] >= VERDICT_SHARE * usual

    least = max(VERDICT_SHARE, _SHARE_OF_ONE_STEP / np.sqrt(len(usual)))
    least = least if steps else _SHARE_WITHOUT_STEPS
    pattern: Pattern
    if costs[suspect] >= least * total and _stands_out(behind, suspect):
        only_first = len(usual) > 1 and behind[suspect, 1:].sum() < least * usual[1:].sum() / 2
        pattern = "first_step" if only_first else "straggler"
    elif spread >= VERDICT_SHARE * total:
        pattern = "unsure" if costs[suspect] >= 0.75 * spread else "turns"
    else:
        waits = waiting.sum(axis=1)
        widest = min(np.ptp(waits), np.ptp(own.sum(axis=1)))
        pattern = "uneven" if widest >= 2 * least * total else "alike"
    return Blame(pattern, suspect, costs.astype(np.int64), late, total, spread)


def _stands_out(behind: Array, suspect: int) -> bool:
    """It is behind steadily, or its stalls dwarf those of any other rank at other times."""
    ranks, count = behind.shape
    ours = behind[suspect]
    rival = (behind - ours.clip(0)).clip(0).sum(axis=1).max()
    if ours.clip(0).sum() >= _DOMINANCE * rival:
        return True
    if count < 2:
        return False
    variance = behind.var(axis=1, ddof=1)
    error = np.sqrt(max(variance[suspect], variance.mean()) / count)
    return bool(ours.mean() >= (_MARGIN + np.sqrt(2 * np.log(ranks))) * error)


def _median_of_others(values: Array) -> Array:
    """For each cell, the median of the rest of its column."""
    ordered, others = np.sort(values, axis=0), len(values) - 1
    # Leaving out a value at or below a place moves the next one into it.
    middles = (
        np.where(values <= ordered[place], ordered[place + 1], ordered[place])
        for place in ((others - 1) // 2, others // 2)
    )
    return np.asarray(sum(middles) / 2)
