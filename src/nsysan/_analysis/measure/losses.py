"""Launches whose GPU work was not recorded, and when that work can have run."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.measure.launches import Launcher, launch_times, launching_calls
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, LATEST, Intervals, union
from nsysan._model import names
from nsysan._model.events import NONE, Events, OpKind, Ops, Table

_US = 1000
_KINDS = {
    OpKind.KERNEL: names.KERNEL_LAUNCH_CALL,
    OpKind.GRAPH: names.GRAPH_LAUNCH_CALL,
    OpKind.MEMCPY: names.COPY_CALL,
}


@dataclass
class Losses(Table):
    launched: Array
    kind: Array
    earliest: Array  # after its launch and the work before it
    latest: Array  # before the work after it, and the end of the next sync


def find_losses(events: Events, launchers: list[Launcher]) -> Losses:
    kind_of = np.full(len(events.strings), NONE, np.int8)
    # An empty copy, or one within the host, has no record either.
    lacks_copies = not len(events.copies) or any(
        notice.id == "damaged_events" for notice in events.capture.notices
    )
    for kind, pattern in _KINDS.items():
        if kind != OpKind.MEMCPY or lacks_copies:
            kind_of[events.names_where(pattern.match)] = kind
    is_launch, ran = (kind_of >= 0)[events.calls.name], launching_calls(events)
    if (timeless := _timeless(events.ops)).any():
        ran[events.ops.call[timeless]] = False
        ran[events.ops.call[~timeless & (events.ops.call >= 0)]] = True  # a graph's other nodes
    if not (is_launch & ~ran).any():
        return Losses.empty()
    rows = np.flatnonzero(is_launch | ran)
    calls = events.calls[rows]
    # A driver call inside a runtime call is not a second launch.
    inner = (np.diff(calls.thread) == 0) & (calls.end[1:] <= calls.end[:-1])
    outer = np.flatnonzero(np.append(True, ~inner))
    lost = calls[outer[~np.logical_or.reduceat(ran[rows], outer)]]
    parts = []
    for launcher in launchers:
        threads = events.threads_of(launcher.process)
        own = lost[
            np.isin(lost.thread, threads) & ~_capturing(events, threads).contains(lost.start)
        ]
        ops = events.ops[launcher.streams[events.ops.stream] & ~timeless]
        for kind in _KINDS:
            alike = kind_of[own.name] == kind
            if alike.sum() <= np.count_nonzero((ops.call == NONE) & (ops.kind == kind)):
                own = own[~alike]  # the work is there, only not tied to its launches
        if not len(own):
            continue
        times = launch_times(events, ops)
        order = np.argsort(times, kind="stable")
        after = np.searchsorted(times[order], own.start)
        earliest = np.maximum(own.start, np.append(EARLIEST, ops.end[order])[after])
        latest = np.append(ops.start[order], LATEST)[after]
        latest = np.minimum(latest, _next_sync_end(events, threads, own.start))
        parts.append(Losses(own.start, kind_of[own.name], earliest, latest))
    return Losses.concatenate(parts)


def _timeless(ops: Ops) -> Array:
    """Kernels of no length. Where times are whole microseconds, that is only a short one."""
    timeless = ops.end == ops.start
    if not timeless.any():
        return np.asarray(timeless)
    lengths = ops.end - ops.start
    if not (lengths % _US).any() and (lengths == _US).any():
        return np.zeros(len(ops), bool)
    return np.asarray(timeless & (ops.kind <= OpKind.COLLECTIVE) & (ops.call >= 0))


def _capturing(events: Events, threads: list[int]) -> Intervals:
    """While a graph is captured, launches are only noted down."""
    calls = events.calls
    begin, end = (
        np.sort(own.start[np.isin(own.thread, threads)])
        for pattern in (names.BEGIN_CAPTURE_CALL, names.END_CAPTURE_CALL)
        for own in [calls[events.names_where(pattern.match)[calls.name]]]
    )
    if len(end) and end[0] < begin.min(initial=LATEST):
        begin = np.append(EARLIEST, begin)
    return union(begin, np.append(end, LATEST)[np.searchsorted(end, begin)])


def _next_sync_end(events: Events, threads: list[int], times: Array) -> Array:
    waits = events.names_where(names.DEVICE_SYNC_CALL.match)
    waits |= events.names_where(names.STREAM_SYNC_CALL.match)
    syncs = events.calls[waits[events.calls.name]]
    syncs = syncs[np.isin(syncs.thread, threads)]
    syncs = syncs[np.argsort(syncs.start)]
    return np.asarray(np.append(syncs.end, LATEST)[np.searchsorted(syncs.start, times)])
