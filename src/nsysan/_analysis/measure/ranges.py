"""GPU time by range: the work launched inside it, whenever that ran."""

import numpy as np

from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.launches import Launcher, in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array, gather, is_sorted
from nsysan._base.intervals import Intervals, union
from nsysan._model.events import Events, Role
from nsysan._results.measures import Range, Ranges


def find_ranges(scope: Scope) -> Ranges:
    """Ranges that touch the window, or launch work into it."""
    events, ranges = scope.events, scope.events.ranges
    gpu_ns, operations, borrowed = np.zeros((3, len(ranges)), np.int64)
    for launcher in scope.launchers:
        own = np.isin(ranges.thread, events.threads_of(launcher.process))
        for thread in launcher.threads:
            times, lengths = _launches(scope, thread)
            mine = ranges.rows_of(thread)
            _add(events, np.arange(mine.start, mine.stop), times, lengths, gpu_ns, operations)
            loose = ~_claimed(events, launcher, thread).contains(times)
            others = np.flatnonzero(
                own & (ranges.thread != thread) & (ranges.role != Role.OPERATOR)
            )
            borrowed[others] += _add(
                events, others, times[loose], lengths[loose], gpu_ns, operations
            )
    touching = (ranges.end > scope.window.start_ns) & (ranges.start < scope.window.end_ns)
    rows = np.flatnonzero(touching | (operations > 0))
    names, group = np.unique(ranges.name[rows], return_inverse=True)
    columns = (np.ones(len(ranges)), ranges.end - ranges.start, gpu_ns, operations, borrowed)
    sums = [np.bincount(group, c[rows], len(names)).astype(np.int64).tolist() for c in columns]
    table = [
        Range(events.strings[name], count, host, gpu, ops, cross > 0)
        for name, count, host, gpu, ops, cross in zip(names.tolist(), *sums, strict=True)
    ]
    table.sort(key=lambda row: (-row.gpu_ns, -row.host_ns))
    return Ranges(scope.info, scope.window, scope_notices(scope), table)


def _launches(scope: Scope, thread: int) -> tuple[Array, Array]:
    """When the thread launched each operation of the window, in order, and how long that ran."""
    events = scope.events
    own = events.calls.rows_of(thread)
    calls, lengths = [], []
    for device in scope.devices:
        start, end = scope.span(device)
        for ops in in_chunks(events.ops[scope.activity[device].rows]):
            length = np.minimum(ops.end, end) - np.maximum(ops.start, start)
            keep = (ops.call >= own.start) & (ops.call < own.stop) & (length > 0)
            calls.append(ops.call[keep])
            lengths.append(length[keep])
    call = np.concatenate(calls)
    if is_sorted(call):
        return gather(events.calls.start, call), np.concatenate(lengths)
    order = np.argsort(call, kind="stable")
    return gather(events.calls.start, call[order]), np.concatenate(lengths)[order]


def _claimed(events: Events, launcher: Launcher, thread: int) -> Intervals:
    """When the thread's launches belong to its own ranges alone. Autograd works for the others."""
    ranges = events.ranges.of(thread)
    if thread == launcher.main and len(ranges):
        return Intervals(np.array([-(2**62)]), np.array([2**62]))
    ranges = ranges[(ranges.role != Role.OPERATOR) & (not events.threads[thread].autograd)]
    return union(ranges.start, ranges.end)


def _add(
    events: Events, rows: Array, times: Array, lengths: Array, gpu_ns: Array, operations: Array
) -> Array:
    """Running sums make this two searches a range, however many launches or levels it holds."""
    first = np.searchsorted(times, events.ranges.start[rows])
    last = np.searchsorted(times, events.ranges.end[rows])
    running = np.append(0, np.cumsum(lengths))
    gpu_ns[rows] += running[last] - running[first]
    operations[rows] += last - first
    return np.asarray(last - first)
