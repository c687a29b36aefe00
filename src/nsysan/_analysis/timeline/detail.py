"""Which parts of a long trace keep every event."""

import numpy as np

from nsysan._analysis.study import Study
from nsysan._analysis.timeline.model import Stretch
from nsysan._intervals import Array, Intervals, union

_MARKS_PER_OP = 3  # itself, and the two parts of the gap before it
_TYPICAL_SHARE, _WORST_SHARE, _SPOTS_SHARE = 0.35, 0.25, 0.4
_FRACTIONS = np.append(0.8 ** np.arange(120), 0)


class Census:
    """About how many marks a stretch of time takes to draw."""

    def __init__(self, study: Study, devices: list[int], threads: list[int]) -> None:
        events = study.events
        tables = (events.calls, events.os_calls, events.ranges)
        self._starts = [(events.ops.start[study.activity[d].rows], _MARKS_PER_OP) for d in devices]
        self._starts += [(table.of(thread).start, 1) for table in tables for thread in threads]

    def count(self, start: Array, end: Array) -> Array:
        counts = [
            weight * (np.searchsorted(starts, end) - np.searchsorted(starts, start))
            for starts, weight in self._starts
        ]
        return np.asarray(np.sum(counts, axis=0))

    def fit(self, core: Stretch, margin: int, allowance: float) -> tuple[int, int]:
        """`core` with as much of the margin as fits; failing that, as much of its beginning."""
        margins = (margin * _FRACTIONS).astype(np.int64)
        lengths = ((core.end - core.start) * _FRACTIONS).astype(np.int64)
        start = np.append(core.start - margins, np.full(len(lengths), core.start))
        end = np.append(core.end + margins, core.start + lengths)
        widest = int(np.argmax(self.count(start, end) <= allowance))
        return int(start[widest]), int(end[widest])


def choose_detail(
    census: Census,
    whole: Stretch,
    typical: Stretch,
    worst: Stretch | None,
    spots: list[Stretch],
    allowance: int,
) -> Intervals:
    """All of it if that fits the allowance of marks."""
    start, end = np.array([whole.start]), np.array([whole.end])
    if census.count(start, end)[0] <= allowance:
        return Intervals(start, end)
    step = typical.end - typical.start
    parts = [census.fit(typical, 3 * step, _TYPICAL_SHARE * allowance)]
    if worst:
        parts.append(census.fit(worst, step, _WORST_SHARE * allowance))
    for spot in spots:
        margin = max(spot.end - spot.start, step // 2)
        parts.append(census.fit(spot, margin, _SPOTS_SHARE * allowance / len(spots)))
    return union(*np.array(parts, np.int64).T).clip(whole.start, whole.end)
