"""One clock for the job: each file's session start, refined on the ends of collectives."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from nsysan._analysis.ranks.summary import RankSummary
from nsysan._base.arrays import Array
from nsysan._base.intervals import LATEST

Basis: TypeAlias = Literal["shared", "collectives", "session_start", "steps", "unaligned"]

_TOGETHER_NS = 250_000  # a collective ends on all its ranks within about this
_SAMPLES = 48
_NEIGHBOURS = 128  # on either side
_LEAST_VOTES = 3
_LEAST_AGREEMENT = 0.4
_CONVINCING = 0.8
_NEARLY_AS_GOOD = 0.8


@dataclass(frozen=True)
class Clock:
    offset: int  # add it to a rank's times to get the reference's
    basis: Basis
    skew: int | None = None  # how far that is from what the session starts say


def align(summary: RankSummary, reference: RankSummary) -> Clock:
    wall = None
    if summary.epoch_ns is not None and reference.epoch_ns is not None:
        wall = summary.epoch_ns - reference.epoch_ns
    clock = _rough(summary, reference, wall)
    ends = summary.collective_ends, reference.collective_ends
    if clock.basis == "unaligned" or not reference.steps:
        fine = _by_collectives(*ends, clock.offset)
    else:
        # Collectives repeat, so some also coincide when whole steps apart.
        step = int(np.median(np.diff(reference.steps.times)))
        agreed = clock.basis == "session_start" and shift_by_name(summary, reference) is not None
        fine = _by_collectives(*ends, clock.offset, step if agreed else LATEST, _CONVINCING)
        if fine is None:
            fine = _by_collectives(*ends, clock.offset, step // 2)
    if fine is not None:
        clock = Clock(fine, "collectives")
    return Clock(clock.offset, clock.basis, None if wall is None else clock.offset - wall)


def shift_by_name(summary: RankSummary, reference: RankSummary) -> int | None:
    """Step i of the rank is step i + shift of the reference."""
    if not (summary.numbered and reference.numbered):
        return None
    place = {name: i for i, name in enumerate(reference.step_names)}
    return next((place[n] - i for i, n in enumerate(summary.step_names) if n in place), None)


def overlaps(summary: RankSummary, reference: RankSummary, offset: int) -> bool:
    ours, theirs = summary.window, reference.window
    return ours.start_ns + offset < theirs.end_ns and ours.end_ns + offset > theirs.start_ns


def _rough(summary: RankSummary, reference: RankSummary, wall: int | None) -> Clock:
    shift = shift_by_name(summary, reference)
    if shift is not None and summary.steps and reference.steps:
        ours = summary.steps.times[1 + max(0, -shift) :]
        theirs = reference.steps.times[1 + max(0, shift) :]
        count = min(len(ours), len(theirs))
        apart = np.sort(theirs[:count] - ours[:count])
        # Ranks in step are never a whole step apart. If their clocks say so, the clocks are off.
        step = int(np.median(np.diff(reference.steps.times)))
        if wall is None or not int(apart[0]) - step < wall < int(apart[-1]) + step:
            return Clock(int(apart[count // 2]), "steps")
    if wall is not None and (shift is not None or overlaps(summary, reference, wall)):
        return Clock(wall, "session_start")
    return Clock(reference.window.start_ns - summary.window.start_ns, "unaligned")


def _by_collectives(
    ours: Array, theirs: Array, rough: int, reach: int = LATEST, least: float = _LEAST_AGREEMENT
) -> int | None:
    """The offset within `reach` at which most ends coincide. Of equals the nearest wins.

    Nothing is matched by order: ranks may begin at different collectives, or share only some.
    """
    if min(len(ours), len(theirs)) < _LEAST_VOTES:
        return None
    sample = ours[:: -(-len(ours) // _SAMPLES)] + rough
    near = np.searchsorted(theirs, sample)[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS)
    real = (near >= 0) & (near < len(theirs))
    errors = np.sort((theirs[near.clip(0, len(theirs) - 1)] - sample[:, None])[real])
    # Closer together than the collectives themselves, or anything would coincide.
    width = min(_TOGETHER_NS, int(np.quantile(np.diff(theirs), 0.25)) // 8)
    votes = np.searchsorted(errors, errors + width, "right") - np.arange(len(errors))
    voters = np.searchsorted(sample, theirs[-1] - errors, "right")
    voters -= np.searchsorted(sample, theirs[0] - errors - width, "left")
    agreement = np.minimum(votes / voters.clip(1), 1)
    agreement[votes < max(_LEAST_VOTES, votes.max() // 4)] = 0
    agreement[np.abs(errors) >= reach] = 0
    if agreement.max() < least:
        return None
    good = np.flatnonzero(agreement >= _NEARLY_AS_GOOD * agreement.max())
    nearest = errors[good[np.argmin(np.abs(errors[good]))]]
    return rough + int(np.median(errors[np.abs(errors - nearest) <= width]))
