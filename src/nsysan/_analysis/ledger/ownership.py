"""Which finding each lost instant belongs to. The rules are all here."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk
from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.causes.host import States
from nsysan._analysis.ledger.python import sampled_times
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.traps.registry import Sighting
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, flatten, sum_by
from nsysan._model import names
from nsysan._model.causes import BLOCKING, Cause
from nsysan._model.events import NONE, Direction, Events, Memory, OpKind, Role, Wait
from nsysan._model.thresholds import BULK_BYTES, IO_SHARE, MIN_IO_NS, QUEUED_GAP_NS, STALL_PER_COPY

_SHORTEST_WORK_NS = 1_000_000
_TELLING_KERNEL_NS = 10_000  # a shorter one can be done before its launch returns


class Owner(IntEnum):
    """A kind of finding, or one of the last two."""

    WAITING_ON_PEER = 0
    EXPOSED_COMMUNICATION = auto()
    BLOCKING_IO = auto()
    INPUT_PIPELINE = auto()
    ALLOCATOR_CHURN = auto()
    BLOCKING_H2D_COPY = auto()
    BLOCKING_D2H_COPY = auto()
    UNOVERLAPPED_COPY = auto()
    LAUNCH_BOUND = auto()
    HOST_SYNC = auto()
    HOST_BOUND = auto()
    COMPILING = auto()
    LAUNCH_BLOCKING = auto()
    INHERENT = auto()  # no finding: the pause between queued operations, and copies within the GPU
    UNEXPLAINED = auto()

    @property
    def id(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Owned:
    """Owners of the parts of one chunk."""

    host: Array  # for each of `Chunk.host`
    rest: Array  # for each gap, of what follows the host's part
    trigger: Array  # for each gap
    copy_time: Intervals  # exposed
    copy_op: Array
    copy: Array
    io: Intervals  # stretches lost to blocking I/O


def work_threshold(scope: Scope) -> int:
    """A shorter pause between launches is the framework's own: an optimizer's Python, say."""
    return max(_SHORTEST_WORK_NS, 2 * scope.quick_ns)


def saving_states(attribution: Attribution, states: States) -> Array:
    ranges = attribution.events.ranges
    named = attribution.events.names_where(names.CHECKPOINT_RANGE.search)[ranges.name]
    marked = np.append(ranges.role == Role.SAVE, False)[states.mark]
    return np.asarray(marked | np.append(named, False)[states.range])


class Ownership:
    def __init__(
        self, attribution: Attribution, device: int, sightings: Sequence[Sighting] = ()
    ) -> None:
        self.attribution, self.device, self.sightings = attribution, device, sightings
        events, drains = attribution.events, attribution.drains
        self.activity = attribution.scope.activity[device]
        self.drain_kind = np.append(drains.kind, NONE)
        rows = self.activity.rows
        self.copy_ops = np.flatnonzero(events.ops.kind[rows] >= OpKind.MEMCPY) + rows.start
        self.copy_start, self.copy_end = (
            events.ops.start[self.copy_ops],
            events.ops.end[self.copy_ops],
        )
        self.copy_reach = np.maximum.accumulate(self.copy_end)
        self.copy_owner = np.append(_copy_owners(attribution), Owner.INHERENT)
        self.churning = _is_churning(attribution, device)
        states = attribution.states
        name = np.append(events.ranges.name, NONE)[states.range]
        peer_names = np.append(events.names_where(names.PEER_RANGE.search), False)
        could_wait = (states.cause == Cause.HOST_WAIT) & (states.wait == Wait.UNKNOWN)
        could_wait |= (states.cause == Cause.HOST_COMPUTE) & (not events.capture.has_os_calls)
        self.peer = states.wait == Wait.PEER
        self.peer_by_name = could_wait & (peer_names[name] | peer_names[states.call])
        self.saving = saving_states(attribution, states)
        self.launches_block = _launches_block(events, self.activity.rows)
        self.calls_back = bool(events.names_where(names.HOST_FUNCTION_CALL.match).any())
        self.samples = sampled_times(events)
        # An autograd thread has no Python stack: that of the loop stands for it.
        self.python_thread = np.arange(len(events.threads))
        for launcher in attribution.scope.launchers:
            helpers = [t for t in launcher.threads if events.threads[t].autograd]
            self.python_thread[helpers] = helpers if launcher.main is None else launcher.main

    def assign(self, chunk: Chunk) -> Owned:
        gaps, pieces = chunk.gaps, chunk.host
        trigger, stall, by_upload = self._stalls(chunk)
        owner = stall[pieces.gap]
        cause, slow = pieces.cause, ~gaps.quick[pieces.gap]
        not_dispatch = np.isin(cause, BLOCKING) & slow
        owner[not_dispatch & (owner == Owner.LAUNCH_BOUND)] = Owner.HOST_BOUND
        if self.calls_back:
            owner[np.isin(pieces.gap, self._woken_gaps(chunk))] = Owner.HOST_SYNC
        unmap = np.flatnonzero(cause == Cause.MEMORY_UNMAP)
        owner[unmap[self.attribution.states.input[pieces.state[unmap]] >= 0]] = Owner.INPUT_PIPELINE
        owner[unmap[by_upload[pieces.gap[unmap]]]] = Owner.BLOCKING_H2D_COPY
        # Time inside a blocking copy, before the copy itself begins.
        inside = np.flatnonzero(cause == Cause.SYNC_LATENCY)
        of_copy = self._owner_of_op(gaps.op[pieces.gap[inside]])
        blocking = np.isin(of_copy, (Owner.BLOCKING_H2D_COPY, Owner.BLOCKING_D2H_COPY))
        owner[inside[np.isin(owner[inside], (Owner.LAUNCH_BOUND, Owner.HOST_BOUND))]] = (
            Owner.HOST_SYNC
        )
        owner[inside[blocking]] = of_copy[blocking]
        owner[cause == Cause.CUDA_ALLOC] = (
            Owner.ALLOCATOR_CHURN if self.churning else Owner.UNEXPLAINED
        )
        owner[cause == Cause.INPUT_PIPELINE] = Owner.INPUT_PIPELINE
        io = self._io_stretches(chunk)
        owner[io[gaps.stretch][pieces.gap] & (cause != Cause.INPUT_PIPELINE)] = Owner.BLOCKING_IO
        peer = self.peer[pieces.state] | (self.peer_by_name[pieces.state] & slow)
        owner[peer] = Owner.WAITING_ON_PEER
        owner[(cause == Cause.CUDA_INIT) | (cause == Cause.PROFILER_OVERHEAD)] = Owner.UNEXPLAINED
        if self.launches_block:
            queueless = (Owner.LAUNCH_BOUND, Owner.HOST_BOUND, Owner.HOST_SYNC)
            owner[np.isin(owner, queueless)] = Owner.LAUNCH_BLOCKING
        for each in reversed([each for each in self.sightings if each.trap.owns]):
            own = 2 * each.during.within(pieces.start, pieces.end) > pieces.end - pieces.start
            own &= (self.attribution.states.input[pieces.state] < 0) & ~peer
            owner[own & (cause != Cause.PROFILER_OVERHEAD)] = Owner[each.trap.findings[0].upper()]

        # The moment between a launch and its start goes with what delayed the launch.
        rest = np.full(len(gaps), Owner.INHERENT, np.int8)
        rest[pieces.gap] = owner
        rest[(gaps.end - gaps.host_end > QUEUED_GAP_NS) | (gaps.rest == Cause.UNKNOWN)] = (
            Owner.UNEXPLAINED
        )
        copy_time, copy_op, copy = self._copies(chunk, io)
        return Owned(owner, rest, trigger, copy_time, copy_op, copy, chunk.stretches[io])

    def _stalls(self, chunk: Chunk) -> tuple[Array, Array, Array]:
        """Each gap's trigger; the owner of plain host time in it; if it borders an upload."""
        gaps = chunk.gaps
        brief = gaps.host_end - gaps.start < work_threshold(self.attribution.scope)
        stall = np.where(brief, Owner.LAUNCH_BOUND, Owner.HOST_BOUND).astype(np.int8)
        blamed = np.flatnonzero(gaps.host_end > gaps.start)  # a busy GPU has few of these
        trigger, lead, after = found = np.full((3, len(gaps)), NONE)
        found[:, blamed] = self.attribution.triggers(self.device, chunk, blamed)
        at = np.flatnonzero(trigger >= 0)
        kind, uploaded = self.drain_kind[trigger[at]], self.drain_kind[after[at]] == Drain.UPLOAD
        copied = self.activity.copy.within(chunk.stretches.start[gaps.stretch[at]], gaps.start[at])
        releasing = gaps.quick[at] | (gaps.host_end[at] - gaps.start[at] <= STALL_PER_COPY * copied)
        waited = lead[at] >= self.attribution.scope.quick_ns
        stall[at] = np.select(
            [
                kind == Drain.FREE,
                (uploaded & releasing & ~gaps.quick[at])
                | ((kind == Drain.UPLOAD) & (waited | releasing)),
                (kind == Drain.DOWNLOAD) & releasing,
                kind != Drain.UPLOAD,
            ],
            [
                Owner.ALLOCATOR_CHURN,
                Owner.BLOCKING_H2D_COPY,
                Owner.BLOCKING_D2H_COPY,
                Owner.HOST_SYNC,
            ],
            stall[at],
        )
        by_upload = np.zeros(len(gaps), bool)
        by_upload[at] = uploaded
        slow = np.flatnonzero(~gaps.quick)
        by_upload[slow] |= self._owner_of_op(gaps.op[slow]) == Owner.BLOCKING_H2D_COPY
        return trigger, stall, by_upload

    def _woken_gaps(self, chunk: Chunk) -> Array:
        """JAX waits for the GPU in the OS, until a host function that it has queued wakes it."""
        pieces, opened = chunk.host, chunk.gaps.start[chunk.host.gap]
        states = self.attribution.states
        waits = (pieces.cause == Cause.HOST_WAIT) & (states.wait[pieces.state] == Wait.UNKNOWN)
        woken = (states.start[pieces.state] < opened) & (pieces.end - opened < _SHORTEST_WORK_NS)
        return np.asarray(pieces.gap[waits & woken])

    def _io_stretches(self, chunk: Chunk) -> Array:
        """Stretches in which the host saves or reads a file. Serialising goes with that."""
        pieces, size = chunk.host, len(chunk.stretches)
        doing = (pieces.cause == Cause.FILE_IO) | (
            self.saving[pieces.state] & (pieces.cause != Cause.INPUT_PIPELINE)
        )
        if not doing.any():
            return np.zeros(size, bool)
        stretch, length = chunk.gaps.stretch[pieces.gap], pieces.end - pieces.start
        io = sum_by(stretch, length * doing, size)
        other = sum_by(stretch, length * (pieces.cause != Cause.INPUT_PIPELINE), size)
        return np.asarray((io >= MIN_IO_NS) & (io >= IO_SHARE * other))

    def _copies(self, chunk: Chunk, io: Array) -> tuple[Intervals, Array, Array]:
        if not len(chunk.stretches):
            return chunk.stretches, np.zeros(0, np.int64), np.zeros(0, np.int8)
        start, end = int(chunk.stretches.start[0]), int(chunk.stretches.end[-1])
        near = slice(np.searchsorted(self.copy_reach, start), np.searchsorted(self.copy_start, end))
        exposed = self.activity.copy.clip(start, end)
        time, row = flatten(self.copy_start[near], self.copy_end[near], exposed)
        op = self.copy_ops[near][row]
        owner = self._owner_of_op(op)
        in_io = io[np.searchsorted(chunk.stretches.start, time.start, "right") - 1]
        owner[in_io & np.isin(owner, (Owner.BLOCKING_D2H_COPY, Owner.HOST_SYNC))] = (
            Owner.BLOCKING_IO
        )
        return time, op, owner

    def _owner_of_op(self, op: Array) -> Array:
        copies = self.attribution.events.copies
        row = np.searchsorted(copies.op, op)
        is_copy = np.append(copies.op, NONE - 1)[row] == op
        return self.copy_owner[np.where(is_copy, row, NONE)].astype(np.int8)


def _copy_owners(attribution: Attribution) -> Array:
    copies, drains = attribution.events.copies, attribution.drains
    blocking = np.zeros(len(copies), bool)
    blocking[drains.copy[drains.copy >= 0]] = True
    pageable = copies.memory == Memory.PAGEABLE
    up, down = (copies.direction == d for d in (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST))
    return np.select(
        [
            copies.memory == Memory.MANAGED,
            up & (pageable | (blocking & (copies.memory == Memory.UNKNOWN))),
            down & (blocking | pageable) & (copies.bytes >= BULK_BYTES),
            down & (blocking | pageable),
            up | down | (copies.direction == Direction.PEER),
            copies.direction == Direction.DEVICE_TO_DEVICE,
        ],
        [
            Owner.UNEXPLAINED,
            Owner.BLOCKING_H2D_COPY,
            Owner.BLOCKING_D2H_COPY,
            Owner.HOST_SYNC,
            Owner.UNOVERLAPPED_COPY,
            Owner.INHERENT,
        ],
        Owner.UNEXPLAINED,
    )


def _is_churning(attribution: Attribution, device: int) -> bool:
    """A cache that only grows, in a step or two, is warming up."""
    start, end = attribution.scope.span(device)
    drains, states = attribution.drains, attribution.states
    if ((drains.kind == Drain.FREE) & (drains.end > start) & (drains.start < end)).any():
        return True
    steps = attribution.scope.steps_on(device)
    if steps is None:
        return False
    allocations = np.sort(states.start[states.cause == Cause.CUDA_ALLOC])
    allocating = np.count_nonzero(np.diff(np.searchsorted(allocations, steps.host_edges)))
    return bool(allocating >= max(3, 0.2 * len(steps)))


def _launches_block(events: Events, rows: slice) -> bool:
    """Whether nearly every launch returns only once its kernel has ended."""
    ops = events.ops[rows][:: max(1, (rows.stop - rows.start) // 10_000)]
    ops = ops[(ops.kind == OpKind.KERNEL) & (ops.call >= 0)]
    ops = ops[ops.end - ops.start >= _TELLING_KERNEL_NS]
    calls = events.calls[ops.call]
    return len(ops) >= 20 and bool(
        np.mean((calls.start < ops.start) & (calls.end >= ops.end)) > 0.9
    )
