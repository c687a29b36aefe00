"""Ranks by steps: what each rank did in the steps, or failing that the time, that all recorded."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.ranks.clocks import Clock, shift_by_name
from nsysan._analysis.ranks.summary import RankSummary, Totals
from nsysan._base.arrays import Array
from nsysan._model.thresholds import WARM_UP_RATIO

_SLICES = 8
_SAME_PACE = 1.25


@dataclass(frozen=True)
class Grid:
    """Each array has a row for each rank."""

    start: int  # on the reference's clock
    end: int
    steps: list[str]  # empty if the columns are slices of time
    length: Array
    compute: Array
    waiting: Array
    blocked: Array
    starts: Array | None = None  # of the steps, on each rank's own clock

    @property
    def begins_ragged(self) -> bool:
        """Profilers take their time to start, and the first step of some rank shows it."""
        if len(self.steps) < 3:
            return False
        return bool(self.length[:, 0].max() > WARM_UP_RATIO * np.median(self.length[:, 1:]))

    def without_first(self) -> "Grid":
        parts = (self.length, self.compute, self.waiting, self.blocked)
        return Grid(self.start, self.end, self.steps[1:], *(part[:, 1:] for part in parts))


def make_grid(
    summaries: list[RankSummary], clocks: list[Clock], reference: RankSummary
) -> Grid | None:
    return _by_steps(summaries, clocks, reference) or _by_time(summaries, clocks)


def unlike_paces(edges: Iterable[Array]) -> bool:
    """Steps of unlike lengths are not the same steps, whatever they are called."""
    paces = np.array([(each.mean(), np.median(each), each[-1]) for each in map(np.diff, edges)])
    return bool((paces.max(axis=0) > _SAME_PACE * paces.min(axis=0)).all())


def _by_steps(
    summaries: list[RankSummary], clocks: list[Clock], reference: RankSummary
) -> Grid | None:
    series = [summary.steps for summary in summaries if summary.steps]
    if len(series) < len(summaries):
        return None
    shifts = [_shift(*pair, reference) for pair in zip(summaries, clocks, strict=True)]
    first = max(shifts)
    last = min(shift + len(p.step_names) for shift, p in zip(shifts, summaries, strict=True))
    if last <= first:
        return None
    kept = [slice(first - shift, last - shift + 1) for shift in shifts]
    times, *parts = (
        np.stack([getattr(each, column)[rows] for each, rows in zip(series, kept, strict=True)])
        for column in ("times", "compute", "waiting", "blocked")
    )
    if unlike_paces(times):
        return None
    offsets = np.array([clock.offset for clock in clocks])
    compute, waiting, blocked = map(np.diff, parts)
    return Grid(
        int((times[:, 0] + offsets).min()),
        int((times[:, -1] + offsets).max()),
        reference.step_names[first:last],
        np.diff(times),
        compute,
        waiting,
        blocked,
        times[:, :-1],
    )


def _shift(summary: RankSummary, clock: Clock, reference: RankSummary) -> int:
    assert summary.steps and reference.steps
    ours, theirs = summary.steps.times[1:] + clock.offset, reference.steps.times
    place = np.interp(ours, theirs, np.arange(len(theirs)) - 1.0, np.nan, np.nan)
    apart = (place - np.arange(len(ours)))[~np.isnan(place)]
    by_time = round(float(np.median(apart))) if len(apart) else 0
    by_name = shift_by_name(summary, reference)
    # Numbers that count from the start of each capture mislead, and only a sure clock shows it.
    sure = clock.basis in ("shared", "collectives") and len(apart)
    return by_time if by_name is None or (sure and abs(by_name - by_time) > 1) else by_name


def _by_time(summaries: list[RankSummary], clocks: list[Clock]) -> Grid | None:
    pairs = list(zip(summaries, clocks, strict=True))
    start = max(p.window.start_ns + clock.offset for p, clock in pairs)
    end = min(p.window.end_ns + clock.offset for p, clock in pairs)
    if end - start < _SLICES:
        return None
    times = start + (end - start) * np.arange(_SLICES + 1) // _SLICES

    def within(totals: Totals, column: str, offset: int) -> Array:
        running = np.interp(times - offset, totals.times, getattr(totals, column))
        return np.asarray(np.diff(running), np.int64)

    parts = (
        np.stack([within(p.slices, column, clock.offset) for p, clock in pairs])
        for column in ("compute", "waiting", "blocked")
    )
    return Grid(start, end, [], np.tile(np.diff(times), (len(summaries), 1)), *parts)
