"""How much of the copies and of communication ran under compute."""

import numpy as np

from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, union
from nsysan._model.events import Copies, Direction, Memory
from nsysan._results.measures import CopyGroup, DeviceOverlap, Overlap


def find_overlap(scope: Scope) -> Overlap:
    devices = [device_overlap(scope, device) for device in scope.devices]
    return Overlap(scope.info, scope.window, scope_notices(scope), devices)


def copies_in_window(scope: Scope, device: int) -> Copies:
    ops, rows = scope.events.ops, scope.activity[device].rows
    start, end = scope.span(device)
    copies = scope.events.copies
    copies = copies[(copies.op >= rows.start) & (copies.op < rows.stop)]
    return copies[(ops.end[copies.op] > start) & (ops.start[copies.op] < end)]


def device_overlap(scope: Scope, device: int) -> DeviceOverlap:
    ops, activity, span = scope.events.ops, scope.activity[device], scope.span(device)
    copies = copies_in_window(scope, device)

    def cover(rows: Array) -> Intervals:
        return union(ops.start[rows], ops.end[rows]).clip(*span)

    def hidden(intervals: Intervals) -> int:
        return int(activity.compute.within(intervals.start, intervals.end).sum())

    groups = []
    kinds = copies.direction.astype(np.int64) * len(Memory) + copies.memory
    for kind in np.unique(kinds).tolist():
        group = copies[kinds == kind]
        covered = cover(group.op)
        # A copy that the window cuts counts whole in bytes and bandwidth.
        size = int(group.bytes.sum()) if (group.bytes >= 0).all() else None
        elapsed = int((ops.end[group.op] - ops.start[group.op]).sum())
        groups.append(
            CopyGroup(
                direction=Direction(kind // len(Memory)).name.lower(),
                memory=Memory(kind % len(Memory)).name.lower(),
                count=int(group.count.sum()),
                bytes=size,
                total_ns=covered.total,
                hidden_ns=hidden(covered),
                bytes_per_s=size * 1e9 / elapsed if size is not None and elapsed else None,
            )
        )
    every = cover(copies.op)
    return DeviceOverlap(
        **vars(scope.budget(device)),
        memcpy_ns=every.total,
        memcpy_hidden_ns=hidden(every),
        communication_hidden_ns=hidden(activity.collectives.clip(*span)),
        copies=sorted(groups, key=lambda group: -group.total_ns),
    )
