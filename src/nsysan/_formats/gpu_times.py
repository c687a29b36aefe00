"""GPU times, checked against the host's and each other.

Work starts after its launch, ends before the sync that waits for it, and ends before later work
of its stream. A clock that is off by a constant is corrected. An operation that cannot have run
when it says is left out, and its launch then shows that something is missing.
"""

import numpy as np

from nsysan._base.intervals import LATEST, Array
from nsysan._base.units import duration, plural
from nsysan._model.events import Direction, Events, Ops
from nsysan._model.names import DEVICE_SYNC_CALL, STREAM_SYNC_CALL
from nsysan._model.thresholds import CLOCK_SLACK_NS, QUEUED_GAP_NS

_CHUNK = 2**18
_SKEW_NS = 2 * CLOCK_SLACK_NS
_IMPOSSIBLE_NS = 1_000_000
_WITNESSES = 3
_PARTS = 4
_AFTER_THE_END_NS = 60 * 10**9


def check_gpu_times(events: Events) -> None:
    """Takes sorted events, tied to their launches."""
    wrong = []
    for device, rows in enumerate(events.device_rows()):
        if rows.stop > rows.start:
            wrong += [_overlong(events, rows), _align(events, device, rows)]
    dropped = np.unique(np.concatenate(wrong)) if wrong else np.zeros(0, np.int64)
    if 0 < len(dropped) < len(events.ops):
        _drop(events, dropped)
        events.note(
            "damaged_events",
            f"Left out for impossible times: {plural(len(dropped), 'GPU operation')} that began "
            "before the launch, or ended after later work.",
        )


def _align(events: Events, device: int, rows: slice) -> Array:
    """Move the device's times if that mends them. Returns the rows that start too early still."""
    ops = events.ops[rows]
    if not len(events.calls):
        return np.zeros(0, np.int64)
    found, ahead, most = [], [], -LATEST
    for first in range(0, len(ops), _CHUNK):
        part = ops[first : first + _CHUNK]
        early = events.calls.start.take(part.call, mode="clip") - part.start
        early[part.call < 0] = -LATEST
        most = max(most, int(early.max()))
        found.append(first + np.flatnonzero(early > _SKEW_NS))
        ahead.append(early[early > _SKEW_NS])
    at, early = np.concatenate(found), np.concatenate(ahead)
    # Records without a time all have the same, which is the first.
    timeless = ops.start[at] == ops.start[0]
    least = _agreed(early[~timeless]) or 0
    overrun = _agreed(_overruns(events, rows))
    room = LATEST if overrun is None else -overrun
    shift = least if least else room if most <= room < -_SKEW_NS else 0
    gpu = f"GPU {events.devices[device].id}"
    if shift > room + _SKEW_NS or (least and _drifts(events, ops, least)):
        events.note(
            "gpu_clock_drift",
            f"The clock of {gpu} drifts from the host's: work starts up to {duration(least)} "
            "before its launch. Short gaps may get the wrong cause. Record fewer steps.",
        )
    elif shift:
        ops.start += shift
        ops.end += shift
        events.note(
            "gpu_clock_skew",
            f"The clock of {gpu} is {duration(abs(shift))} {'behind' if shift > 0 else 'ahead of'} "
            "the host's. That is corrected.",
        )
    return np.asarray(rows.start + at[early > least + _IMPOSSIBLE_NS])


def _drifts(events: Events, ops: Ops, skew: int) -> bool:
    """After a gap, work starts as soon as it is launched. So each part shows its own skew."""
    prompt = ops[1:][(ops.start[1:] > ops.end[:-1] + CLOCK_SLACK_NS) & (ops.call[1:] >= 0)]
    early = events.calls.start[prompt.call] - prompt.start
    parts = [part for part in np.array_split(early, _PARTS) if len(part) >= _WITNESSES]
    return any(part.max() < skew - QUEUED_GAP_NS for part in parts)


def _agreed(values: Array) -> int | None:
    """The largest value that others come close to."""
    values = np.sort(values)[::-1]
    top, third = values[: 1 - _WITNESSES], values[_WITNESSES - 1 :]
    agreed = top[top - third <= np.abs(top) // 10 + CLOCK_SLACK_NS]
    return int(agreed[0]) if len(agreed) else None


def _overruns(events: Events, rows: slice) -> Array:
    """How long after a sync the work ended for which it surely waited. As a rule, less than 0."""
    calls, ops, copies = events.calls, events.ops, events.copies
    reads = copies.op[copies.direction == Direction.DEVICE_TO_HOST]
    reads = ops[reads[(reads >= rows.start) & (reads < rows.stop)]]
    reads = reads[(reads.call >= 0) & (reads.call + 1 < len(calls))]
    sync = reads.call + 1
    waited = events.names_where(STREAM_SYNC_CALL.match)[calls.name[sync]]
    waited &= calls.thread[sync] == calls.thread[reads.call]
    found = [(reads.end - calls.end[sync])[waited]]
    is_sync = events.names_where(DEVICE_SYNC_CALL.match)
    if len(events.devices) == 1 and is_sync.any():  # else it may be of another device
        syncs = np.flatnonzero(is_sync[calls.name])
        done = np.full(len(calls) + 2, -LATEST)  # NONE and BEFORE_CAPTURE fall past the calls
        done[ops.call] = ops.end
        before = (syncs[:, None] - np.arange(1, 5)).clip(0)
        own = calls.thread[before] == calls.thread[syncs, None]
        last = np.where(own, done[before], -LATEST).max(axis=1, initial=-LATEST)
        found.append((last - calls.end[syncs])[last > -LATEST])
    return np.concatenate(found)


def _overlong(events: Events, rows: slice) -> Array:
    """Those that outlast the next operation of their stream by far, or the whole recording."""
    ops = events.ops[rows]
    long = np.flatnonzero(ops.end[:-1] > ops.end[1:] + _IMPOSSIBLE_NS)
    wrong = [np.zeros(0, np.int64)]
    for stream in np.unique(ops.stream[long]).tolist():
        own = np.flatnonzero(ops.stream == stream)
        start, end, call = ops.start[own], ops.end[own], ops.call[own]
        # The nodes of a graph share a launch, and may run side by side.
        in_order = (call[:-1] >= 0) & (call[1:] > call[:-1]) & (start[1:] > start[:-1])
        wrong.append(own[:-1][in_order & (end[:-1] > end[1:] + _IMPOSSIBLE_NS)])
    if len(events.calls) and len(ops) > _WITNESSES:
        last = int(ops.end.argmax())
        rest = (ops.end[:last], ops.end[last + 1 :], events.calls.end)
        others = max(int(part.max(initial=-LATEST)) for part in rest)
        if ops.end[last] - others > max(_AFTER_THE_END_NS, others - int(ops.start[0])):
            wrong.append(np.array([last]))
    return np.asarray(rows.start + np.concatenate(wrong))


def _drop(events: Events, rows: Array) -> None:
    keep = np.ones(len(events.ops), bool)
    keep[rows] = False
    events.ops = events.ops[keep]
    events.copies = events.copies[keep[events.copies.op]]
    events.copies.op = events.copies.op - np.searchsorted(rows, events.copies.op)
    if (load := events.load_grids) is not None:
        events.load_grids = lambda: load()[keep]
