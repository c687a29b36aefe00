"""Calls that make the host wait for the GPU, and so empty its queue."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nsysan._analysis.measure.budget import Activity
from nsysan._analysis.measure.launches import Launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array, gather, search
from nsysan._base.intervals import innermost
from nsysan._model import names
from nsysan._model.events import NONE, Direction, Events, Memory, Role, Table
from nsysan._model.thresholds import BULK_BYTES, CLOCK_SLACK_NS

_SYNC_FOLLOWS_CALLS = 3
_CREDIT_LIFETIME = 4


class Drain(IntEnum):
    SYNC = 0  # an explicit one, or the read of a scalar
    UPLOAD = 1
    DOWNLOAD = 2
    FREE = 3


@dataclass
class Drains(Table):
    """Sorted by start. A copy and the sync that completes it are one drain."""

    start: Array
    end: Array
    kind: Array
    call: Array  # the one that waited longer
    copy_call: Array  # NONE, or the call that copied
    sync_call: Array
    copy: Array  # NONE, or a row of `Events.copies`
    mark: Array  # NONE, or the hook's range around it


def find_drains(scope: Scope) -> Drains:
    events, calls = scope.events, scope.events.calls
    launching = np.zeros(len(events.threads), bool)
    launching[[thread for launcher in scope.launchers for thread in launcher.threads]] = True
    is_sync, is_free = (events.names_where(p.match) for p in (names.SYNC_CALL, names.FREE_CALL))
    waits = np.flatnonzero(gather(is_sync | is_free, calls.name))
    waits = waits[launching[calls.thread[waits]]]
    syncs, frees = waits[is_sync[calls.name[waits]]], waits[is_free[calls.name[waits]]]

    copy, copy_call, sync_call = _blocking_copies(events, syncs, scope.quick_ns)
    keep = launching[calls.thread[copy_call]]
    copy, copy_call, sync_call = copy[keep], copy_call[keep], sync_call[keep]
    last_call = np.where(sync_call >= 0, sync_call, copy_call)
    longer = (
        calls.end[last_call] - calls.start[last_call]
        > calls.end[copy_call] - calls.start[copy_call]
    )
    direction, size = events.copies.direction[copy], events.copies.bytes[copy]
    kind = np.select(
        [
            direction == Direction.HOST_TO_DEVICE,
            (direction == Direction.DEVICE_TO_HOST) & (size >= BULK_BYTES),
        ],
        [Drain.UPLOAD, Drain.DOWNLOAD],
        Drain.SYNC,
    )
    waited_in = np.where(longer, last_call, copy_call)
    parts = [
        Drains(
            calls.start[copy_call],
            calls.end[last_call],
            kind,
            waited_in,
            copy_call,
            sync_call,
            copy,
            copy * 0,
        )
    ]
    for rows, plain in ((np.setdiff1d(syncs, sync_call), Drain.SYNC), (frees, Drain.FREE)):
        none = np.full(len(rows), NONE)
        sync = rows if plain == Drain.SYNC else none
        kinds = np.full(len(rows), plain)
        parts.append(
            Drains(calls.start[rows], calls.end[rows], kinds, rows, none, sync, none, none)
        )
    drains = Drains.concatenate(parts)
    drains = drains[np.lexsort([drains.call, drains.start])]
    drains.mark = _marks_around(events, drains)
    return drains


def _blocking_copies(events: Events, syncs: Array, quick_ns: int) -> tuple[Array, Array, Array]:
    """Copies that held the host: by their kind, or through a sync made straight after."""
    calls, ops, copies = events.calls, events.ops, events.copies
    crosses = np.isin(copies.direction, (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST))
    rows = np.flatnonzero(crosses & (ops.call[copies.op] >= 0))
    _, once = np.unique(ops.call[copies.op[rows]], return_index=True)
    rows = rows[once]
    call = ops.call[copies.op[rows]]
    # CUDA takes a small pageable upload into a buffer of its own and returns at once.
    held = (copies.memory[rows] == Memory.PAGEABLE) | events.names_where(
        names.BLOCKING_COPY_CALL.match
    )[calls.name[call]]
    held &= (calls.end[call] > ops.start[copies.op[rows]]) | (
        copies.direction[rows] == Direction.DEVICE_TO_HOST
    )
    sync = np.append(syncs, NONE)[np.searchsorted(syncs, call)]
    follows = (
        (sync >= 0)
        & (sync - call <= _SYNC_FOLLOWS_CALLS)
        & (sync < np.append(call[1:], len(calls)))
    )
    follows &= calls.thread[sync] == calls.thread[call]
    follows &= calls.start[sync] - calls.end[call] < quick_ns
    follows &= events.names_where(names.STREAM_SYNC_CALL.match)[calls.name[sync]]
    keep = held | follows
    return rows[keep], call[keep], np.where(follows, sync, NONE)[keep]


def _marks_around(events: Events, drains: Drains) -> Array:
    marks = np.full(len(drains), NONE)
    hooked = np.flatnonzero(np.isin(events.ranges.role, (Role.SAVE, Role.SYNC, Role.EMPTY_CACHE)))
    thread = events.calls.thread[drains.call]
    for each in np.unique(events.ranges.thread[hooked]).tolist():
        rows, own = hooked[events.ranges.thread[hooked] == each], thread == each
        found = innermost(events.ranges.start[rows], events.ranges.end[rows], drains.start[own])
        marks[own] = np.append(rows, NONE)[found]
    return marks


class Triggers:
    """Ties the gaps of one device to the drains of one process."""

    def __init__(
        self, events: Events, drains: Drains, launcher: Launcher, activity: Activity
    ) -> None:
        self._rows = np.flatnonzero(np.isin(events.calls.thread[drains.call], launcher.threads))
        self._start, self._end = drains.start[self._rows], drains.end[self._rows]
        self._reach = np.maximum.accumulate(self._end)
        self._compute = activity.compute
        # A drain that waited through W of compute threw away a lead of W. Without it, that much
        # of the time lost afterwards would have been hidden.
        self._lead = self._compute.within(self._start, self._end)
        self._credit = self._lost_before(self._end) + self._lead
        record = self._credit >= np.maximum.accumulate(self._credit)
        self._richest = np.maximum.accumulate(np.where(record, np.arange(len(record)), 0))

    def of(self, stretch_start: Array, gap_start: Array) -> tuple[Array, Array, Array]:
        """Each gap's trigger, the lead it threw away, and the last drain since compute stopped."""
        if not len(self._rows):
            none = np.full(len(gap_start), NONE)
            return none, none + 1, none
        last = search(self._start, gap_start, "right") - 1
        direct = (last >= 0) & (self._reach[last] >= stretch_start - CLOCK_SLACK_NS)
        trigger = np.full(len(last), NONE)
        trigger[direct] = np.searchsorted(self._reach, stretch_start[direct] - CLOCK_SLACK_NS)
        for earlier in (self._richest[last], last):
            fresh = gap_start - self._end[earlier] < _CREDIT_LIFETIME * self._lead[earlier]
            at = np.flatnonzero(fresh & (trigger == NONE) & (last >= 0))
            at = at[self._credit[earlier[at]] > self._lost_before(gap_start[at])]
            trigger[at] = earlier[at]
        rows = np.append(self._rows, NONE)
        return rows[trigger], np.append(self._lead, 0)[trigger], rows[np.where(direct, last, NONE)]

    def _lost_before(self, times: Array) -> Array:
        return np.asarray(times - self._compute.before(times))
