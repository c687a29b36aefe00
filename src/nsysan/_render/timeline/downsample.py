"""Reduce any number of events to the few in the detailed parts and a total for each bin."""

from collections.abc import Callable

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, Intervals, union
from nsysan._model.events import NONE, Events

CHUNK = 2**18
LEVELS = 8


class Downsampler:
    """Takes one lane's events in order of start, a chunk at a time."""

    def __init__(self, edges: Array, detail: Intervals) -> None:
        self._edges, self._detail, self._reach = edges, detail, EARLIEST
        self.cover = np.zeros(len(edges) - 1, np.int64)

    def add(self, start: Array, end: Array) -> Array:
        """Returns the rows that touch the detailed parts."""
        if not len(start):
            return np.zeros(0, np.int64)
        busy = union(np.maximum(start, self._reach), end)
        self.cover += np.diff(busy.before(self._edges))
        self._reach = max(self._reach, int(end.max()))
        return touching(start, end, self._detail)

    def add_all(self, start: Array, end: Array) -> Array:
        firsts = range(0, len(start), CHUNK)
        rows = [at + self.add(start[at : at + CHUNK], end[at : at + CHUNK]) for at in firsts]
        return np.concatenate([np.zeros(0, np.int64), *rows])


def touching(start: Array, end: Array, parts: Intervals) -> Array:
    """Rows, of events sorted by start, that spend some time in `parts`."""
    first = np.searchsorted(np.maximum.accumulate(end), parts.start, "right")
    near = union(first, np.searchsorted(start, parts.end, "left"))
    rows = np.concatenate([np.zeros(0, np.int64), *map(np.arange, near.start, near.end)])
    return np.asarray(rows[parts.within(start[rows], end[rows]) > 0])


def shallow(start: Array, end: Array) -> Array:
    """Which events, sorted by start, begin while fewer than LEVELS others are open."""
    closed = np.searchsorted(np.sort(end), start, "right")
    return np.asarray(np.arange(len(start)) - closed < LEVELS)


class Names:
    """Only the names that a lane uses, so that no other string of the trace reaches a page."""

    def __init__(self, events: Events) -> None:
        self._strings = events.strings
        self._index: dict[tuple[str, str], int] = {}

    def of_text(self, short: str, full: str = "") -> int:
        return self._index.setdefault((short, "" if full == short else full), len(self._index))

    def of(self, column: Array, shorten: Callable[[str], str] = str) -> Array:
        used, which = np.unique(column, return_inverse=True)
        texts = ("" if name == NONE else self._strings[name] for name in used.tolist())
        return np.array([self.of_text(shorten(text), text) for text in texts], np.int64)[which]

    def listed(self) -> list[tuple[str, str]]:
        return list(self._index)
