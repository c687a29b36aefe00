"""Work that a program does only once, and where the steady part begins."""

import re
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.measure.budget import Activity
from nsysan._analysis.measure.launches import launch_times
from nsysan._base.arrays import Array, gather
from nsysan._base.intervals import LATEST, Intervals, join, union
from nsysan._model.causes import Cause
from nsysan._model.events import Events, OpKind
from nsysan._model.names import FREE_CALL
from nsysan._model.thresholds import VERDICT_SHARE

_LOADS, _ALLOCATES = (re.compile(c.about.cuda_calls) for c in (Cause.CUDA_INIT, Cause.CUDA_ALLOC))
_COLD = 0.2  # of a chosen part of a run, lost in calls that set something up
_FREES_OF_HANDLES = 6  # cuBLAS and cuDNN begin with `cudaFree(0)`. More is the program's doing.
_STEADY = 0.5  # of all compute, with no new kernel in it
_STEADY_LAUNCHES = 20


@dataclass(frozen=True)
class StartUp:
    set_up_ns: int  # lost in loading code, making handles and first allocations
    steady_from: int | None  # None: nothing runs often enough to be judged by


def find_start_up(events: Events, activity: Activity, start: int, end: int) -> StartUp | None:
    """None if the program was warm by `start`, or its start-up costs too little to matter."""
    ops = events.ops[activity.rows]
    is_kernel = (ops.kind <= OpKind.COLLECTIVE) & (ops.end > start) & (ops.start < end)
    if not len(rows := np.flatnonzero(is_kernel).astype(np.int32)):
        return None
    first_use = np.full(len(events.strings), len(ops), np.int32)
    np.minimum.at(first_use, ops.name[is_kernel], rows)
    new, starts = ops[first_use[first_use < len(ops)]], ops.start[is_kernel]
    loads, allocations = set_up_calls(events, start, int(starts[-1]))
    launches = events.calls[new.call[new.call >= 0]]  # a kernel is loaded by its first
    set_up = join(loads, allocations, union(launches.start, launches.end)).clip(start, end)
    set_up_ns = set_up.total - int(activity.compute.within(set_up.start, set_up.end).sum())
    began = min(each.start.min(initial=LATEST) for each in (loads, allocations))
    whole_program = not events.capture.ranged and began < start <= activity.first
    if not whole_program and set_up_ns < _COLD * (end - start):
        return None
    times = np.append(launch_times(events, new), loads.end)
    steady_from = _steady_from(activity.compute, np.sort(times.clip(start, end)), starts, end)
    cold = activity.budget(start, steady_from or end)
    if cold.total_ns - cold.compute_ns < VERDICT_SHARE * (end - start):
        return None
    return StartUp(set_up_ns, steady_from)


def set_up_calls(events: Events, start: int, end: int) -> tuple[Intervals, Intervals]:
    """When CUDA loads code, and when it allocates, unless memory is given back in this time."""
    loading, allocating = (events.names_where(each.match) for each in (_LOADS, _ALLOCATES))
    calls = events.calls[gather(loading | allocating, events.calls.name)]
    frees = calls.start[events.names_where(FREE_CALL.match)[calls.name]]
    allocating &= np.count_nonzero((frees >= start) & (frees < end)) <= _FREES_OF_HANDLES
    loads, allocations = calls[loading[calls.name]], calls[allocating[calls.name]]
    return union(loads.start, loads.end), union(allocations.start, allocations.end)


def _steady_from(compute: Intervals, news: Array, starts: Array, end: int) -> int | None:
    """Where most of the work is done with no kernel and no code that is new."""
    until = np.append(news[1:], end)
    work = compute.within(news, until)
    at = int(work.argmax())
    first, last = np.searchsorted(starts, [news[at], until[at]])
    if work[at] < _STEADY * work.sum() or last - first < _STEADY_LAUNCHES:
        return None
    return int(starts[first])
