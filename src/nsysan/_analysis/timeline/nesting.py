"""Rows for events that may overlap, in a viewer that draws only events that nest."""

import heapq

import numpy as np

from nsysan._intervals import EARLIEST, Array

DEPTH = 255  # Perfetto drops what is nested much deeper


class Nesting:
    """Takes one lane's events in order of start, the outer first, a chunk at a time."""

    def __init__(self) -> None:
        self._reach = EARLIEST
        self._open: list[int] = []  # ends, in row 0
        self._spare: list[tuple[int, int]] = []  # a heap of each other row's last end

    def rows(self, start: Array, end: Array) -> Array:
        """Row 0 for each event that nests there; any other row holds no overlap at all."""
        reach = np.maximum.accumulate(np.append(self._reach, end))
        self._reach = int(reach[-1])
        alone = (start >= reach[:-1]) & (end <= np.append(start[1:], EARLIEST))
        crowded = np.flatnonzero(~alone)
        rows = np.zeros(len(start), np.int64)
        rows[crowded] = list(map(self._place, start[crowded].tolist(), end[crowded].tolist()))
        return rows

    def _place(self, start: int, end: int) -> int:
        while self._open and self._open[-1] <= start:
            self._open.pop()
        if not self._open or (end <= self._open[-1] and len(self._open) < DEPTH):
            self._open.append(end)
            return 0
        free = self._spare and self._spare[0][0] <= start
        row = heapq.heappop(self._spare)[1] if free else len(self._spare) + 1
        heapq.heappush(self._spare, (end, row))
        return row
