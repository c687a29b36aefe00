"""Steps from the repetition of kernels."""

import numpy as np

from nsysan._analysis.measure.batches import batch_copies
from nsysan._analysis.measure.launches import Launcher, launch_times
from nsysan._analysis.measure.steps.marked import HostSteps
from nsysan._analysis.measure.steps.period import Sequence, find_period
from nsysan._base.intervals import EARLIEST, Array, is_sorted
from nsysan._model.events import Events, OpKind
from nsysan._model.names import PROFILER_CALL

_MIN_STEPS = 2
_MIN_STEPS_OF_ONE_KERNEL = 5


def by_kernels(events: Events, launcher: Launcher) -> HostSteps | None:
    ops = events.ops
    rows = np.flatnonzero(launcher.streams[ops.stream] & (ops.kind <= OpKind.GRAPH))
    rows = rows.astype(np.int32)
    times = np.concatenate(
        [launch_times(events, ops[part]) for part in np.array_split(rows, len(rows) // 2**18 + 1)]
    )
    if not is_sorted(times):
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
        del order
    recorded = int(np.searchsorted(times, EARLIEST, "right"))
    rows, times = rows[recorded:], times[recorded:]
    if len(rows) < 2 * _MIN_STEPS:
        return None
    edges = find_period(_sequence(events, launcher, rows, times))
    if edges is None or (len(edges) <= _MIN_STEPS_OF_ONE_KERNEL and np.diff(edges).max() == 1):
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
    return HostSteps(start[:-1], end, names, "kernels", launcher.main)


def _end_of_loop(events: Events, thread: int) -> int:
    """The thread's last call before it stops the capture: usually a closing synchronize."""
    calls = events.calls.of(thread)[-8:]
    working = ~events.names_where(PROFILER_CALL.match)[calls.name]
    return int(calls.start[working].max(initial=EARLIEST))


def _sequence(events: Events, launcher: Launcher, rows: Array, times: Array) -> Sequence:
    name = _dense(events.ops.name[rows])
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
    batches = launch_times(events, events.ops[batch_copies(events, launcher)])
    uploads = np.unique(np.searchsorted(times, batches))
    return Sequence(
        name, _dense((mixed ^ mixed >> 20) & 0xFFFFF), backward, uploads[uploads < len(rows)]
    )


def _dense(values: Array) -> Array:
    used = np.zeros(int(values.max()) + 1, bool)
    used[values] = True
    return np.asarray((np.cumsum(used, dtype=np.int32) - 1)[values])
