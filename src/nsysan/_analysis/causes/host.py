"""What each launching thread was doing at every instant.

A state begins only where something notable begins or ends. Quick CUDA calls are not notable:
they count as the untraced time around them, which keeps the table small at millions of launches.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from nsysan._analysis.causes.drains import Drains
from nsysan._analysis.measure.launches import Launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array, by_chunks, distinct, gather, search
from nsysan._base.intervals import Intervals, innermost, outermost, union
from nsysan._model import names
from nsysan._model.causes import BLOCKING, Cause, cuda_cause, os_cause
from nsysan._model.events import NONE, Events, HostRanges, Role, Spans, Table, Wait


@dataclass
class States(Table):
    start: Array
    cause: Array  # HOST_COMPUTE where nothing was traced
    call: Array  # a name: the CUDA or OS call, else the operator
    wait: Array
    thread: Array  # whose state this is; another's during the autograd hand-off
    range: Array  # these three are rows of `Events.ranges`: the innermost,
    input: Array  # the one that makes a batch,
    mark: Array  # and the hook's mark of a sync, a save, an `empty_cache` or a collection

    def where(self, which: Array) -> Intervals:
        """When one thread is in the states of a mask."""
        rows = np.flatnonzero(which[:-1])
        return union(self.start[rows], self.start[rows + 1])

    def during(self, *causes: Cause) -> Intervals:
        return self.where(np.isin(self.cause, causes))


class HostStates:
    """All threads on one axis, each in its own stretch of it, so one search serves them all."""

    def __init__(self, scope: Scope, drains: Drains) -> None:
        events = scope.events
        first, last = events.extent(*events.host_tables().values())
        self.origin, self.stride = first - 1, last - first + 3
        self.named_input: set[int] = set()  # processes whose input is known by name
        self.offset = np.zeros(len(events.threads) + 1, np.int64)  # the last serves NONE
        painter = _Painter(scope, drains, self.origin)
        parts: list[States] = []
        for launcher in scope.launchers:
            threads = _threads_of_interest(scope, launcher)
            inputs = painter.input_ranges(launcher, threads)
            if inputs.size or scope.options.input_name is not None:
                self.named_input.add(launcher.process)
            own = {thread: painter.states(thread, inputs) for thread in threads}
            for thread, states in _hand_off(events, launcher, own).items():
                self.offset[thread] = len(parts) * self.stride - self.origin
                parts.append(states)
        keys = [part.start + (n * self.stride - self.origin) for n, part in enumerate(parts)]
        self.states = States.concatenate(parts)
        self.edges = np.concatenate([np.zeros(0, np.int64), *keys])

    def of(self, thread: int | None) -> States:
        return self.states[self.rows_of(thread)]

    def rows_of(self, thread: int | None) -> slice:
        if thread is None:
            return slice(0, 0)
        first = self.offset[thread] + self.origin
        return slice(*np.searchsorted(self.edges, [first, first + self.stride]))


def _threads_of_interest(scope: Scope, launcher: Launcher) -> list[int]:
    stepping = [
        s.thread for s in scope.all_steps if s.launcher is launcher and s.thread is not None
    ]
    return sorted({*launcher.threads, *stepping})


class _Painter:
    def __init__(self, scope: Scope, drains: Drains, origin: int) -> None:
        self.scope, self.events, self.origin = scope, scope.events, origin
        events = scope.events
        self.blocking_calls = np.sort(drains.copy_call[drains.copy_call >= 0])
        self.cuda_cause = _causes(events, events.calls, cuda_cause)
        self.os_cause = _causes(events, events.os_calls, os_cause)

    def input_ranges(self, launcher: Launcher, threads: list[int]) -> Array:
        ranges, window = self.events.ranges, self.scope.window
        pattern = self.scope.options.input_pattern
        match = self.events.names_where((pattern or names.INPUT_RANGE).search)[ranges.name]
        if pattern is None:
            match = (match & (ranges.role == Role.USER)) | (ranges.role == Role.FETCH)
        match &= np.isin(ranges.thread, threads)
        rows = np.flatnonzero(
            match & (ranges.end > window.start_ns) & (ranges.start < window.end_ns)
        )
        for steps in self.scope.all_steps:
            if steps.launcher is launcher and pattern is None:  # not a loop over the loader
                begun = np.searchsorted(steps.host_edges, ranges.start[rows], "left")
                rows = rows[
                    np.searchsorted(steps.host_edges, ranges.end[rows], "right") - begun < 2
                ]
        return rows

    def states(self, thread: int, inputs: Array) -> States:
        events = self.events
        ranges, offset = events.ranges.of(thread), events.ranges.rows_of(thread).start
        activity = self._activity(thread, ranges)
        edges = [c for spans, _, _ in activity for c in (spans.start, spans.end)]
        start = distinct(np.concatenate([[self.origin], ranges.start, ranges.end, *edges]))

        def range_at(rows: Array) -> Array:
            found = innermost(ranges.start[rows], ranges.end[rows], start)
            return np.append(rows + offset, NONE)[found].astype(np.int32)

        own_inputs = inputs[events.ranges.thread[inputs] == thread] - offset
        # The program's own name for its loading says more than the hook's.
        unsaid = [Role.OPERATOR, Role.SYNC]
        if (ranges.role[own_inputs] == Role.USER).any():
            unsaid.append(Role.FETCH)
        states = States(
            start,
            cause=np.full(len(start), Cause.HOST_COMPUTE, np.int8),
            call=np.full(len(start), NONE, np.int32),
            wait=np.full(len(start), Wait.UNKNOWN, np.int8),
            thread=np.full(len(start), thread, np.int32),
            range=range_at(np.flatnonzero(~np.isin(ranges.role, unsaid))),
            input=range_at(own_inputs),
            mark=range_at(np.flatnonzero(ranges.role >= Role.SAVE)),
        )
        for spans, cause, wait in activity:
            found = innermost(spans.start, spans.end, start)
            at = np.flatnonzero(found >= 0)
            states.cause[at] = np.broadcast_to(cause, len(spans))[found[at]]
            states.wait[at] = np.broadcast_to(wait, len(spans))[found[at]]
            states.call[at] = spans.name[found[at]]
        return states

    def _activity(
        self, thread: int, ranges: HostRanges
    ) -> list[tuple[Spans, Array | int, Array | int]]:
        """Layers of spans with their causes and waits. Each paints over those before it."""
        events = self.events
        calls, first = events.calls.of(thread), events.calls.rows_of(thread).start
        notable = gather(self.cuda_cause != Cause.LAUNCH_OVERHEAD, calls.name)

        def add_slow(part: slice) -> None:
            notable[part] |= calls.end[part] - calls.start[part] >= self.scope.quick_ns

        by_chunks(len(calls), add_slow)
        blocking = self.blocking_calls[events.calls.thread[self.blocking_calls] == thread] - first
        notable[blocking] = True
        rows = np.flatnonzero(notable)
        rows = rows[outermost(calls.start[rows], calls.end[rows])]
        cause = np.where(
            np.isin(rows, blocking), Cause.SYNC_LATENCY, self.cuda_cause[calls.name[rows]]
        )

        # An OS call made by CUDA is CUDA's doing.
        os_calls = events.os_calls.of(thread)
        os_calls = os_calls[innermost(calls.start, calls.end, os_calls.start) == NONE]
        os_calls = os_calls[outermost(os_calls.start, os_calls.end)]
        in_os = self.os_cause[os_calls.name]
        waiting = np.isin(in_os, BLOCKING)
        wait = np.where(waiting, os_calls.wait, Wait.UNKNOWN)
        in_os = np.where(wait == Wait.PEER, Cause.HOST_WAIT, in_os)
        if events.threads[thread].autograd:  # short waits, and all in some traces, have no stack
            condition = events.names_where(names.AUTOGRAD_WAIT.__eq__)[os_calls.name]
            wait[condition & (wait == Wait.UNKNOWN)] = Wait.AUTOGRAD

        overheads = events.overheads.of(thread)
        return [
            (ranges[ranges.role == Role.OPERATOR], Cause.HOST_COMPUTE, Wait.UNKNOWN),
            (os_calls, in_os, wait),
            (calls[rows], cause, Wait.UNKNOWN),
            (overheads[overheads.by_profiler == 0], Cause.CUDA_INIT, Wait.UNKNOWN),
            (overheads[overheads.by_profiler != 0], Cause.PROFILER_OVERHEAD, Wait.UNKNOWN),
        ]


def _causes(events: Events, spans: Spans, classify: Callable[[str], Cause]) -> Array:
    used = np.zeros(len(events.strings), bool)
    used[spans.name] = True
    causes = np.full(len(used), Cause.UNKNOWN, np.int8)
    causes[used] = [classify(events.strings[name]) for name in np.flatnonzero(used).tolist()]
    return causes


def _hand_off(events: Events, launcher: Launcher, own: dict[int, States]) -> dict[int, States]:
    """`backward()` passes the baton to an autograd thread. Read whichever thread holds it."""
    workers = [t for t in launcher.threads if events.threads[t].autograd]
    if not workers or (main := launcher.main) is None:
        return own
    joined = dict(own)
    for worker in workers:
        joined[worker] = _follow(own[worker], own[main], _awaiting_work(events, worker, main, own))
    joined[main] = _follow(own[main], own[workers[0]], _in_wait(own[main]))
    return joined


def _in_wait(states: States) -> Intervals:
    return states.where(states.wait == Wait.AUTOGRAD)


def _awaiting_work(events: Events, worker: int, main: int, own: dict[int, States]) -> Intervals:
    """Its traced waits; and, as they may be untraced, while the main thread is still at work."""
    calls, theirs = events.calls.of(worker), events.calls.of(main)
    traced = _in_wait(own[worker])
    # The main thread's last sign of life before each of the worker's calls.
    signs = np.concatenate(
        [theirs.end[_last_of_runs(theirs.end, calls.start)], own[main].start[1:]]
    )
    following = np.searchsorted(calls.start, signs, "left")
    rested_from = np.where(following > 0, calls.end[following - 1], own[worker].start[0])
    return union(np.append(traced.start, rested_from), np.append(traced.end, signs))


def _last_of_runs(times: Array, others: Array) -> Array:
    """Which sorted `times` are the last before one of `others`."""
    last = np.zeros(len(times) + 1, bool)
    for first in range(0, len(others), 2**18):
        last[search(times, others[first : first + 2**18], "right")] = True
    return np.flatnonzero(last[1:])


def _follow(states: States, other: States, during: Intervals) -> States:
    start = distinct(np.concatenate([states.start, other.start, during.start, during.end]))
    mine = search(states.start, start, "right") - 1
    theirs = search(other.start, start, "right") - 1
    swap = np.flatnonzero(during.contains(start))
    merged = states[mine]
    for column in fields(States):
        getattr(merged, column.name)[swap] = getattr(other, column.name)[theirs[swap]]
    merged.start = start
    merged.range = np.where(merged.range == NONE, other.range[theirs], merged.range)
    # Both wait while one wakes the other, which is part of dispatching.
    waking = merged.wait == Wait.AUTOGRAD
    merged.cause[waking], merged.call[waking] = Cause.HOST_COMPUTE, NONE
    return merged
