"""Steps from the repetition of kernels."""

import re
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.measure.batches import large_uploads
from nsysan._analysis.measure.launches import Launcher, launch_times
from nsysan._analysis.measure.steps.marked import HostSteps
from nsysan._analysis.measure.steps.period import Period, Sequence, find_period
from nsysan._base.arrays import Array, is_sorted
from nsysan._base.intervals import EARLIEST
from nsysan._model.events import Direction, Events, OpKind
from nsysan._model.names import PROFILER_CALL, SYNC_CALL

_MIN_STEPS = 2
_MIN_STEPS_OF_ONE_KERNEL = 5
_MIN_STEPS_OF_LATER_LOOP = 5
_LATER_LOOPS = 3
# Of kernels, for trainers that have no autograd thread.
_BACKWARD = re.compile(r"backward|(?<![a-z])bwd|wgrad", re.IGNORECASE)
_OPTIMIZER = re.compile(r"(?<![a-z])(adam|sgd|rmsprop)", re.IGNORECASE)


@dataclass(frozen=True)
class Repetition:
    steps: HostSteps
    period: Period

    @property
    def steady_ns(self) -> float:
        """How long it lasts, without its pauses."""
        lengths = np.diff(self.steps.start, append=self.steps.end)
        return float(np.median(lengths)) * len(lengths)


def by_kernels(events: Events, launcher: Launcher, most: int | None = None) -> Repetition | None:
    """A loop of at `most` so many steps."""
    rows, times = _in_launch_order(events, launcher, events.ops.kind <= OpKind.GRAPH)
    best = latest = _repetition(events, launcher, rows, times, most)
    if events.capture.ranged or len(times) < 2:
        return best
    # In a whole program autotuning repeats as well, in many launches and little time.
    since = int(times[np.diff(times).argmax()])
    for _ in range(_LATER_LOOPS):
        if best and best.period.trains:
            break
        since = latest.steps.end if latest else since
        if (latest := _later_loop(events, launcher, since, most)) is None:
            break
        if best is None or latest.steady_ns > best.steady_ns:
            best = latest
    return best


def _later_loop(
    events: Events, launcher: Launcher, since: int, most: int | None
) -> Repetition | None:
    """Copies count here: they are all there is of steps whose graphs were not recorded."""
    ops = events.ops
    wanted = (ops.start > since) & (ops.kind != OpKind.MEMSET)
    rows, times = _in_launch_order(events, launcher, wanted, since)
    found = _repetition(events, launcher, rows, times, most)
    if found is None or len(found.steps.names) < _MIN_STEPS_OF_LATER_LOOP:
        return None
    turn = rows[slice(*found.period.edges[-2:])]
    directions = set(events.copies.direction[np.isin(events.copies.op, turn)].tolist())
    # Copies one way are weights or a checkpoint.
    both_ways = {Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST} <= directions
    return found if both_ways or (ops.kind[turn] <= OpKind.GRAPH).any() else None


def _in_launch_order(
    events: Events, launcher: Launcher, wanted: Array, since: int = EARLIEST
) -> tuple[Array, Array]:
    """Rows of `ops`, and when each was launched."""
    ops = events.ops
    rows = np.flatnonzero(launcher.streams[ops.stream] & wanted).astype(np.int32)
    times = np.concatenate(
        [launch_times(events, ops[part]) for part in np.array_split(rows, len(rows) // 2**18 + 1)]
    )
    if not is_sorted(times):
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
    first = int(np.searchsorted(times, since, "right"))
    return rows[first:], times[first:]


def _repetition(
    events: Events, launcher: Launcher, rows: Array, times: Array, most: int | None
) -> Repetition | None:
    if len(rows) < 2 * _MIN_STEPS:
        return None
    if (period := find_period(_sequence(events, launcher, rows, times), most)) is None:
        return None
    edges = period.edges
    if len(edges) <= _MIN_STEPS_OF_ONE_KERNEL and np.diff(edges).max() == 1:
        return None

    # A step begins once the one before has made its last launch, so it includes its own loading.
    start = times[(edges - 1).clip(0)] + 1
    end = int(start[-1])
    typical = float(np.median(np.diff(start)))
    if edges[0] == 0:
        start[0] = times[0]
    if launcher.main is not None and events.capture.ranged:
        own = events.calls.of(launcher.main)
        if edges[0] == 0:
            start[0] = min(start[0], own.end[0])
        if edges[-1] == len(rows):
            end = max(end, _end_of_loop(events, launcher.main))
    elif len(edges) > 3 and start[1] - start[0] < 0.9 * typical and edges[0] == 0:
        start = start[1:]  # its beginning is lost in the program's start-up
    names = [f"step {number}" for number in range(len(start) - 1)]
    sure = period.trains or period.fed or period.waits
    return Repetition(HostSteps(start[:-1], end, names, "kernels", launcher.main, sure), period)


def _end_of_loop(events: Events, thread: int) -> int:
    """The thread's last call before it stops the capture: usually a closing synchronize."""
    calls = events.calls.of(thread)[-8:]
    working = ~events.names_where(PROFILER_CALL.match)[calls.name]
    return int(calls.start[working].max(initial=EARLIEST))


def _sequence(events: Events, launcher: Launcher, rows: Array, times: Array) -> Sequence:
    name = _dense(events.ops.name[rows])
    if (copying := np.flatnonzero(events.ops.kind[rows] == OpKind.MEMCPY)).size:
        direction = events.copies.direction[np.searchsorted(events.copies.op, rows[copying])]
        name[copying] = name.max() + 1 + direction
        name = _dense(name)
    if len(events.devices) > 1:  # the same kernel on the next GPU is not the next step
        device = np.array([stream.device for stream in events.streams], np.int32)
        name = _dense(name * len(events.devices) + device[events.ops.stream[rows]])
    grids = events.load_grids()[rows] if events.load_grids else np.zeros(len(rows), np.int32)
    # A hash is enough: a collision only spoils one candidate for the cut.
    mixed = grids.astype(np.uint32) * np.uint32(2_654_435_761) + name.astype(np.uint32) * 40_503
    backward = np.zeros(len(rows), bool)
    call = events.ops.call[rows]
    for thread in launcher.threads:
        if events.threads[thread].autograd:
            own = events.calls.rows_of(thread)
            backward |= (call >= own.start) & (call < own.stop)

    def positions(at: Array) -> Array:
        found = np.unique(np.searchsorted(times, at))
        return np.asarray(found[found < len(rows)])

    uploads = positions(launch_times(events, events.ops[large_uploads(events, launcher)[0]]))
    symbol = _dense((mixed ^ mixed >> 20) & 0xFFFFF)
    derives, updates = (
        np.flatnonzero(events.names_where(each.search)[events.ops.name[rows]])
        for each in (_BACKWARD, _OPTIMIZER)
    )
    waits = positions(_wait_times(events, launcher))
    return Sequence(name, symbol, backward, (derives, updates), uploads, waits)


def _wait_times(events: Events, launcher: Launcher) -> Array:
    reads = events.ops[events.copies.op[events.copies.direction == Direction.DEVICE_TO_HOST]]
    syncs = events.calls[events.names_where(SYNC_CALL.match)[events.calls.name]]
    return np.append(
        launch_times(events, reads[launcher.streams[reads.stream]]),
        syncs.start[np.isin(syncs.thread, launcher.threads)],
    )


def _dense(values: Array) -> Array:
    used = np.zeros(int(values.max()) + 1, bool)
    used[values] = True
    return np.asarray((np.cumsum(used, dtype=np.int32) - 1)[values])
