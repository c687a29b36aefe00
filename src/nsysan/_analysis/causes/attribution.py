"""A cause for every idle nanosecond, worked out a chunk of the window at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from nsysan._analysis.causes.drains import Triggers, find_drains
from nsysan._analysis.causes.host import HostStates
from nsysan._analysis.causes.unnamed_input import UnnamedInput
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, Intervals, cut, punch, sum_by
from nsysan._model.causes import Cause
from nsysan._model.events import BEFORE_CAPTURE, NONE, Table

CHUNK = 2**16  # stretches of lost time
_T = TypeVar("_T")


_MAY_BE_INPUT = np.array([cause.about.may_be_input for cause in Cause])


@dataclass
class IdleGaps(Table):
    """The host is to blame up to `host_end`; from there on the cause is `rest`."""

    start: Array
    end: Array
    host_end: Array
    rest: Array
    stretch: Array  # in `Chunk.stretches`
    op: Array  # the operation that ends the gap, or NONE
    thread: Array
    quick: Array  # the host's part is no longer than ordinary dispatch


@dataclass
class Pieces(Table):
    """Parts of gaps, each with one cause."""

    start: Array
    end: Array
    gap: Array
    cause: Array
    state: Array  # in `HostStates.states`, or NONE where the host is not to blame


@dataclass(frozen=True)
class Chunk:
    start: int
    end: int
    stretches: Intervals  # no compute runs; each is whole, unless the window cuts it
    gaps: IdleGaps
    host: Pieces

    def all_pieces(self) -> Pieces:
        """The host's pieces, then the rest of each gap."""
        gaps = self.gaps
        rows = np.flatnonzero(gaps.end > gaps.host_end)
        none = np.full(len(rows), NONE)
        rest = Pieces(gaps.host_end[rows], gaps.end[rows], rows, gaps.rest[rows], none)
        return Pieces.concatenate([self.host, rest])

    def totals(self) -> Array:
        """Nanoseconds for each `Cause`."""
        host = sum_by(self.host.cause, self.host.end - self.host.start, len(Cause))
        rest = sum_by(self.gaps.rest, self.gaps.end - self.gaps.host_end, len(Cause))
        return np.asarray(host + rest)


class Attribution:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.events = scope, scope.events
        self.drains = find_drains(scope)
        self.host = HostStates(scope, self.drains)
        self.states = self.host.states
        self.process_of_thread = np.array([*(t.process for t in self.events.threads), NONE])
        self._triggers = {
            device: {
                launcher.process: Triggers(
                    self.events, self.drains, launcher, scope.activity[device]
                )
                for launcher in scope.launchers_on(device)
            }
            for device in scope.devices
        }
        self.unnamed_input = UnnamedInput(scope, self.host)

    def chunk_spans(self, device: int) -> list[tuple[int, int]]:
        """The window, cut where compute begins so that no gap is split."""
        start, end = self.scope.span(device)
        compute = self.scope.activity[device].compute
        cuts = compute[compute.touching(start, end)].start[CHUNK::CHUNK].tolist()
        return list(pairwise([start, *cuts, end]))

    def map(self, device: int, digest: Callable[[Chunk], _T]) -> list[_T]:
        """Digest the window's chunks on two threads. Results come in order."""
        spans = self.chunk_spans(device)
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda span: digest(self.chunk(device, *span)), spans))

    def chunk(self, device: int, start: int, end: int) -> Chunk:
        activity = self.scope.activity[device]
        stretches = activity.compute.complement(start, end)
        idle, stretch = punch(stretches, activity.transfers.clip(start, end))
        gaps = self._gaps(device, idle, stretch)
        return Chunk(start, end, stretches, gaps, self._host_pieces(gaps))

    def triggers(self, device: int, chunk: Chunk, rows: Array) -> tuple[Array, Array, Array]:
        """As `Triggers.of`, for some gaps of a chunk."""
        found = tuple(np.full(len(rows), fill) for fill in (NONE, 0, NONE))
        process = self.process_of_thread[chunk.gaps.thread[rows]]
        for each, triggers in self._triggers[device].items():
            own = process == each
            at = rows[own]
            parts = triggers.of(chunk.stretches.start[chunk.gaps.stretch[at]], chunk.gaps.start[at])
            for column, part in zip(found, parts, strict=True):
                column[own] = part
        return found[0], found[1], found[2]

    def _gaps(self, device: int, idle: Intervals, stretch: Array) -> IdleGaps:
        op = self._ending_ops(device, idle)
        call = np.where(op >= 0, self.events.ops.call[op], NONE)
        calls, known = self.events.calls, call >= 0
        thread, host_end = np.full(len(idle), NONE), idle.start.copy()
        if len(calls):
            launch = np.maximum(call, 0, dtype=np.int64)
            thread = np.where(known, calls.thread[launch], NONE)
            host_end = np.where(known, np.clip(calls.end[launch], idle.start, idle.end), idle.start)
        queued = (call == BEFORE_CAPTURE) & (idle.end - idle.start < self.scope.quick_ns)
        rest = np.where(known | queued, Cause.DEVICE_GAP, Cause.UNKNOWN).astype(np.int8)
        if len(op) and op[-1] == NONE and (last := self._stepping_thread(device)) is not None:
            thread[-1], host_end[-1] = last, idle.end[-1]
        quick = host_end - idle.start < self.scope.quick_ns
        return IdleGaps(idle.start, idle.end, host_end, rest, stretch, op, thread, quick)

    def _ending_ops(self, device: int, idle: Intervals) -> Array:
        rows, ops = self.scope.activity[device].rows, self.events.ops
        if not len(idle):
            return np.zeros(0, np.int64)
        first, last = (np.searchsorted(ops.start[rows], idle.end[[0, -1]]) + rows.start).tolist()
        # An operation of no length ends nothing.
        while last < rows.stop and ops.end[last] == ops.start[last]:
            last += 1
        # Nothing runs in the first gap, so the operations after it tell where the others end.
        start, end = ops.start[first:last], ops.end[first:last]
        lasts = end > start
        reach = np.maximum.accumulate(end if lasts.all() else np.where(lasts, end, EARLIEST))
        lasts[1:] &= start[1:] > reach[:-1]
        return np.append(np.flatnonzero(lasts) + first, last if last < rows.stop else NONE)

    def _stepping_thread(self, device: int) -> int | None:
        steps = self.scope.steps_on(device)
        if steps and steps.thread is not None:
            return steps.thread
        return next((each.main for each in self.scope.launchers_on(device)), None)

    def _host_pieces(self, gaps: IdleGaps) -> Pieces:
        rows = np.flatnonzero(gaps.host_end > gaps.start)
        if not len(rows):
            return Pieces.empty()
        offset = self.host.offset[gaps.thread[rows]]
        source, state, start, end = cut(
            gaps.start[rows] + offset, gaps.host_end[rows] + offset, self.host.edges
        )
        gap, offset = rows[source], offset[source]
        cause = self.states.cause[state]
        is_input = self.states.input[state] >= 0
        if self.unnamed_input.possible:
            is_input |= self.unnamed_input.of(gap, state, end - start, gaps.op, ~gaps.quick)
        is_input &= _MAY_BE_INPUT.take(cause)
        cause[(cause == Cause.HOST_COMPUTE) & gaps.quick[gap]] = Cause.LAUNCH_OVERHEAD
        cause[is_input] = Cause.INPUT_PIPELINE
        return Pieces(start - offset, end - offset, gap, cause, state)
