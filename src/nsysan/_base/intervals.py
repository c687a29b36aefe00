"""Arithmetic on half-open integer intervals. The only copy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsysan._base.arrays import Array, distinct, is_sorted, search

EARLIEST = -(2**62)
LATEST = 2**62


@dataclass(frozen=True)
class Intervals:
    """Sorted, disjoint and not empty."""

    start: Array
    end: Array

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: slice | Array) -> "Intervals":
        return Intervals(self.start[which], self.end[which])

    @property
    def total(self) -> int:
        return int(self._running_total[-1])

    @cached_property
    def _running_total(self) -> Array:
        running = np.zeros(len(self) + 1, np.int64)
        np.subtract(self.end, self.start, out=running[1:])
        return np.cumsum(running, out=running)

    def before(self, times: Array) -> Array:
        """How much is covered before each time."""
        if not len(self):
            return np.zeros(len(times), np.int64)
        begun = search(self.start, times)
        unspent = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        return np.asarray(self._running_total[begun] - unspent)

    def within(self, start: Array, end: Array) -> Array:
        """How much is covered of each [start, end)."""
        return np.asarray(self.before(end) - self.before(start))

    def contains(self, times: Array) -> Array:
        if not len(self):
            return np.zeros(len(times), bool)
        last = search(self.start, times, "right") - 1
        return np.asarray((last >= 0) & (self.end[last] > times))

    def touching(self, start: int, end: int) -> slice:
        """The intervals that overlap [start, end)."""
        first = int(np.searchsorted(self.end, start, "right"))
        if end <= start:
            return slice(first, first)
        return slice(first, max(first, int(np.searchsorted(self.start, end, "left"))))

    def clip(self, start: int, end: int) -> "Intervals":
        part = self[self.touching(start, end)]
        if not len(part) or (part.start[0] >= start and part.end[-1] <= end):
            return part
        return Intervals(np.maximum(part.start, start), np.minimum(part.end, end))

    def complement(self, start: int, end: int) -> "Intervals":
        part = self[self.touching(start, end)]
        holes = Intervals(np.append(start, part.end), np.append(part.start, end))
        keep = holes.end > holes.start
        if keep[1:-1].all():  # the usual case needs no copy
            return holes[slice(int(not keep[0]), len(keep) - int(not keep[-1]))]
        return holes[keep]


def union(start: Array, end: Array) -> Intervals:
    """Merge intervals given in any order."""
    start, end = np.asarray(start, np.int64), np.asarray(end, np.int64)
    if not (real := end > start).all():
        start, end = start[real], end[real]
    if not len(start):
        return Intervals(start, end)
    if not is_sorted(start):
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reach = end if is_sorted(end) else np.maximum.accumulate(end)
    apart = start[1:] > reach[:-1]
    if apart.all():
        return Intervals(start, end)
    return Intervals(start[np.append(True, apart)], reach[np.append(apart, True)])


def join(*parts: Intervals) -> Intervals:
    return union(*(np.concatenate([getattr(p, side) for p in parts]) for side in ("start", "end")))


def intersect(a: Intervals, b: Intervals) -> Intervals:
    if len(a) > len(b):
        a, b = b, a
    first = np.searchsorted(b.end, a.start, "right")
    in_a, in_b = expand(first, np.searchsorted(b.start, a.end, "left") - first)
    return Intervals(np.maximum(a.start[in_a], b.start[in_b]), np.minimum(a.end[in_a], b.end[in_b]))


def subtract(a: Intervals, b: Intervals) -> Intervals:
    if not len(a) or not len(b):
        return a
    # Each interval of `a` meets the holes of `b` from `first` to `last`; hole i ends at b.start[i].
    first = np.searchsorted(b.start, a.start, "right")
    in_a, hole = expand(first, np.searchsorted(b.end, a.end, "left") - first + 1)
    opens = np.where(hole > 0, b.end[hole - 1], EARLIEST)
    closes = np.where(hole < len(b), b.start[np.minimum(hole, len(b) - 1)], LATEST)
    rest = Intervals(np.maximum(a.start[in_a], opens), np.minimum(a.end[in_a], closes))
    return rest[rest.end > rest.start]


def punch(a: Intervals, holes: Intervals) -> tuple[Intervals, Array]:
    """As `subtract`, but quicker, where each hole lies within one of `a`. Gives each rest's row."""
    if not len(holes):
        return a, np.arange(len(a))
    at = np.searchsorted(a.start, holes.start, "right") - 1
    source, _, start, end = _split(a.start, a.end, at, holes.start, holes.end)
    keep = np.flatnonzero(end > start)
    return Intervals(start[keep], end[keep]), source[keep]


def cut(start: Array, end: Array, edges: Array) -> tuple[Array, Array, Array, Array]:
    """Cut intervals at sorted edges, of which the first precedes them all.

    Returns each piece's interval, the edge at or before it, its start and its end.
    """
    following = search(edges, start, "right")
    crossed = np.flatnonzero(edges.take(following, mode="clip") < end)
    first = following[crossed]
    which, inner = expand(first, np.searchsorted(edges, end[crossed], "left") - first)
    source, added, start, end = _split(start, end, crossed[which], edges[inner], edges[inner])
    edge = following[source] - 1
    edge[added] = inner
    return source, edge, start, end


def _split(
    start: Array, end: Array, at: Array, stop: Array, resume: Array
) -> tuple[Array, Array, Array, Array]:
    """Interrupt the intervals `at` (sorted). Gives each piece's interval, the resumed, and all."""
    source = np.repeat(np.arange(len(start)), np.bincount(at, minlength=len(start)) + 1)
    added = at + np.arange(1, len(at) + 1)
    start, end = start[source], end[source]
    start[added], end[added - 1] = resume, stop
    return source, added, start, end


def innermost(start: Array, end: Array, times: Array) -> Array:
    """For each time, the last-listed interval that covers it, or -1.

    The intervals are sorted by start and may nest or overlap. The search goes through a tree
    of maximum ends, so that depth of nesting costs nothing.
    """
    if not len(start):
        return np.full(len(times), -1)
    found = search(start, times, "right") - 1
    todo = np.flatnonzero((found >= 0) & (end[found] <= times))
    node = found[todo]
    found[todo] = -1
    if is_sorted(end):  # nothing nests
        return found
    covered = np.maximum.accumulate(end)[node] > times[todo]
    todo, node = todo[covered], node[covered]
    levels = [end]
    while len(todo) and len(levels[-1]) > 1:
        level = levels[-1]
        hit = (node % 2 == 1) & (level[node - 1] > times[todo])
        settled, below = todo[hit], node[hit] - 1
        for lower in reversed(levels[:-1]):
            below = 2 * below + (lower[2 * below + 1] > times[settled])
        found[settled] = below
        more = ~hit & (node > 1)
        todo, node = todo[more], node[more] // 2
        levels.append(np.maximum.reduceat(level, np.arange(0, len(level), 2)))
    return found


def flatten(start: Array, end: Array, over: Intervals) -> tuple[Intervals, Array]:
    """Split `over` so that each piece lies under one innermost interval, which is returned too."""
    edges = distinct(np.concatenate([[EARLIEST], start, end]))
    _, _, piece_start, piece_end = cut(over.start, over.end, edges)
    return Intervals(piece_start, piece_end), innermost(start, end, piece_start)


def outermost(start: Array, end: Array) -> Array:
    """Which intervals, sorted by start, reach past all earlier ones."""
    keep = np.ones(len(start), bool)
    keep[1:] = end[1:] > np.maximum.accumulate(end)[:-1]
    return keep


def expand(first: Array, count: Array) -> tuple[Array, Array]:
    """List first[i], first[i] + 1, ... count[i] times, each beside its i."""
    count = np.maximum(count, 0)
    source = np.repeat(np.arange(len(first)), count)
    return source, np.arange(len(source)) + (first - (np.cumsum(count) - count))[source]


def sum_by(key: Array, amount: Array, size: int) -> Array:
    """Exact integer totals for keys in range(size); `bincount` would round through floats."""
    totals = np.zeros(size, np.int64)
    np.add.at(totals, key, amount)
    return totals
