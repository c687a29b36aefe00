"""How much of the copies and of communication ran under compute."""

import numpy as np

from nsysan._analysis.blind_spots import study_notices
from nsysan._analysis.study import Study
from nsysan._intervals import Array, Intervals, union
from nsysan._model import Copies, Direction, Memory
from nsysan._results.measures import CopyGroup, DeviceOverlap, Overlap


def find_overlap(study: Study) -> Overlap:
    devices = [device_overlap(study, device) for device in study.devices]
    return Overlap(study.info, study.window, study_notices(study), devices)


def copies_in_window(study: Study, device: int) -> Copies:
    ops, rows = study.events.ops, study.activity[device].rows
    start, end = study.span(device)
    copies = study.events.copies
    copies = copies[(copies.op >= rows.start) & (copies.op < rows.stop)]
    return copies[(ops.end[copies.op] > start) & (ops.start[copies.op] < end)]


def device_overlap(study: Study, device: int) -> DeviceOverlap:
    ops, activity, span = study.events.ops, study.activity[device], study.span(device)
    copies = copies_in_window(study, device)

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
        **vars(study.budget(device)),
        memcpy_ns=every.total,
        memcpy_hidden_ns=hidden(every),
        communication_hidden_ns=hidden(activity.collectives.clip(*span)),
        copies=sorted(groups, key=lambda group: -group.total_ns),
    )
