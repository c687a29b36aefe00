"""GPU times, checked against the host's and each other.

Work starts after its launch, ends before the sync that waits for it, and ends before later work
of its stream. A clock that is off by a constant is corrected. An operation that cannot have run
when it says is left out, and its launch then shows that something is missing.
"""

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import LATEST
from nsysan._base.units import duration, plural
from nsysan._model.events import Direction, Events, Ops
from nsysan._model.names import DEVICE_SYNC_CALL, STREAM_SYNC_CALL
from nsysan._model.thresholds import CLOCK_SLACK_NS, QUEUED_GAP_NS

_CHUNK = 2**18
_SKEW_NS = 2 * CLOCK_SLACK_NS
_IMPOSSIBLE_NS = 1_000_000
_WITNESSES = 3
_PARTS = 4
_CALLS_BEFORE_SYNC = 4
_RARE = 0.01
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
    calls, copies = events.calls, events.copies
    reads = copies.op[copies.direction == Direction.DEVICE_TO_HOST]
    reads = events.ops[reads[(reads >= rows.start) & (reads < rows.stop)]]
    reads = reads[(reads.call >= 0) & (reads.call + 1 < len(calls))]
    sync = reads.call + 1
    waited = events.names_where(STREAM_SYNC_CALL.match)[calls.name[sync]]
    waited &= calls.thread[sync] == calls.thread[reads.call]
    return np.append((reads.end - calls.end[sync])[waited], _device_overruns(events))


def _device_overruns(events: Events) -> Array:
    calls, ops = events.calls, events.ops
    is_sync = events.names_where(DEVICE_SYNC_CALL.match)
    if len(events.devices) > 1 or not is_sync.any():  # a sync does not say of which device
        return np.zeros(0, np.int64)
    syncs = np.flatnonzero(is_sync[calls.name])
    before = (syncs[:, None] - np.arange(1, _CALLS_BEFORE_SYNC + 1)).clip(0)
    near = np.zeros(len(calls) + 2, bool)  # NONE and BEFORE_CAPTURE fall past the calls
    near[before[calls.thread[before] == calls.thread[syncs, None]]] = True
    last = ops[near[ops.call]]
    sync = np.searchsorted(syncs, last.call)
    overrun = np.full(len(syncs), -LATEST)
    np.maximum.at(overrun, sync, last.end - calls.end[syncs[sync]])
    return overrun[overrun > -LATEST]


def _overlong(events: Events, rows: slice) -> Array:
    """Those that outlast the next operation of their stream by far, or the whole recording."""
    ops = events.ops[rows]
    long = np.flatnonzero(ops.end[:-1] - ops.end[1:] > _IMPOSSIBLE_NS)
    wrong = [np.zeros(0, np.int64)]
    for stream in np.unique(ops.stream[long]).tolist():
        own = np.flatnonzero(ops.stream == stream)
        call, over = ops.call[own], -np.diff(ops.end[own])
        # The nodes of a graph share a launch, and may run side by side.
        in_order = (call[:-1] >= 0) & (call[1:] >= 0) & (call[1:] != call[:-1])
        late = in_order & (over > _IMPOSSIBLE_NS)
        if late.sum() > max(_WITNESSES, _RARE * len(own)):  # then two streams share a number
            late &= over > _AFTER_THE_END_NS
        wrong.append(own[:-1][late])
    if len(events.calls) and len(ops) > _WITNESSES and _outlasts_the_rest(events, ops):
        wrong.append(np.array([ops.end.argmax()]))
    return np.asarray(rows.start + np.concatenate(wrong))


def _outlasts_the_rest(events: Events, ops: Ops) -> bool:
    """Of the operation that ends last. A capture may well stop while one runs, if none waits."""
    last, calls = int(ops.end.argmax()), events.calls
    rest = (ops.end[:last], ops.end[last + 1 :], calls.end)
    others = max(int(part.max(initial=-LATEST)) for part in rest)
    if (over := ops.end[last] - others) <= _IMPOSSIBLE_NS:
        return False
    if (launch := int(ops.call[last])) >= 0 and len(events.devices) == 1:
        later = calls.name[launch : calls.rows_of(int(calls.thread[launch])).stop]
        if events.names_where(DEVICE_SYNC_CALL.match)[later].any():
            return bool(ops.start[last] < others)  # else the clock is ahead
    return bool(over > max(_AFTER_THE_END_NS, others - int(ops.start[0])))


def _drop(events: Events, rows: Array) -> None:
    keep = np.ones(len(events.ops), bool)
    keep[rows] = False
    events.ops = events.ops[keep]
    events.copies = events.copies[keep[events.copies.op]]
    events.copies.op = events.copies.op - np.searchsorted(rows, events.copies.op)
    if (load := events.load_grids) is not None:
        events.load_grids = lambda: load()[keep]
