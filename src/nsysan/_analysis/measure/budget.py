"""What a device was doing at each instant: compute, else communication, else copy, else idle."""

from dataclasses import dataclass

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, join, subtract, union
from nsysan._model.events import OpKind, Ops
from nsysan._results.base import Budget


@dataclass(frozen=True)
class Activity:
    rows: slice  # of `Events.ops`
    first: int
    last: int
    compute: Intervals
    collectives: Intervals  # hidden or not
    communication: Intervals  # exposed only, as is `copy`
    copy: Intervals
    transfers: Intervals  # both of those

    def budgets(self, start: Array, end: Array) -> list[Array]:
        """The four parts of each interval, in the order of `Budget`."""
        parts = [part.within(start, end) for part in (self.compute, self.communication, self.copy)]
        return [*parts, end - start - sum(parts)]

    def budget(self, start: int, end: int) -> Budget:
        return Budget(*(int(part[0]) for part in self.budgets(np.array([start]), np.array([end]))))


def find_activity(all_ops: Ops, rows: slice) -> Activity:
    ops = all_ops[rows]

    def cover(mask: Array) -> Intervals:
        return union(ops.start[mask], ops.end[mask])

    compute = cover(ops.kind <= OpKind.GRAPH)
    collectives = cover(ops.kind == OpKind.COLLECTIVE)
    communication = subtract(collectives, compute)
    copy = subtract(subtract(cover(ops.kind >= OpKind.MEMCPY), compute), collectives)
    transfers = join(communication, copy)
    first, last = int(ops.start[0]), int(ops.end.max())
    return Activity(rows, first, last, compute, collectives, communication, copy, transfers)
