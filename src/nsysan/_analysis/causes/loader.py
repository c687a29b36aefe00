"""A process's input pipeline, seen from the host: hidden behind the GPU or not."""

import math
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.measure.launches import Launcher, launching_calls
from nsysan._base.intervals import Intervals, intersect, subtract, union
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Site
from nsysan._model.names import LOADER_WITH_WORKERS, LOADER_WITHOUT_WORKERS
from nsysan._model.thresholds import WRITING_SHARE

# A worker makes a batch more slowly than the training process does: it has one thread, and
# must move the batch into shared memory. Low, usual and high.
WORKER_SLOWDOWN = (1.0, 1.8, 2.0)
_WORKER_HEADROOM = 1.1
_MOSTLY_WAITING = 0.5  # of the loading time
_HIDDEN = 0.1  # of the window: loading so brief was done elsewhere


@dataclass(frozen=True)
class Loader:
    busy: Intervals  # the host makes or awaits a batch
    named: bool
    has_workers: bool
    workers: int | None
    site: Site | None
    is_dataloader: bool  # else the loop may make its batches in any way


def workers_needed(work_ns: float, step_ns: float, present: int | None) -> int:
    """To have a batch ready every `step_ns`, where one worker would take `work_ns`."""
    headroom = _WORKER_HEADROOM if present else 1  # WORKER_SLOWDOWN has some of its own
    return max((present or 1) + 1, math.ceil(headroom * work_ns / step_ns))


def find_loader(attribution: Attribution, launcher: Launcher) -> Loader | None:
    events, window = attribution.events, attribution.scope.window
    named = launcher.process in attribution.host.named_input
    own = attribution.host.rows_of(launcher.main)
    states = attribution.states[own]
    fed = launcher.process in attribution.unnamed_input.worker_fed
    site, names = None, ""
    if named:
        rows = np.unique(
            attribution.states.input[np.isin(attribution.states.thread, launcher.threads)]
        )
        ranges = events.ranges[rows[rows >= 0]]
        busy = union(ranges.start, ranges.end)
        names = " ".join(events.strings[name] for name in np.unique(ranges.name).tolist())
        if (sited := ranges[ranges.site != NONE]).start.size:
            site = events.sites[int(np.bincount(sited.site, sited.end - sited.start).argmax())]
    elif fed:
        busy = states.where(attribution.unnamed_input.awaiting[own])
    else:
        busy = _before_batches(attribution, launcher)
        writing = states.where(attribution.unnamed_input.writing[own])
        busy = busy[writing.within(busy.start, busy.end) < WRITING_SHARE * (busy.end - busy.start)]
    busy = subtract(busy, states.during(Cause.MEMORY_UNMAP, Cause.SYNC_LATENCY, Cause.CUDA_ALLOC))
    seen = busy.clip(window.start_ns, window.end_ns)
    if not seen.total and not fed:
        return None
    if site is not None and site.num_workers is not None:
        return Loader(busy, named, site.num_workers > 0, site.num_workers, site, True)
    waiting = intersect(seen, states.during(Cause.HOST_WAIT)).total
    running = events.capture.loader_processes
    has_workers = LOADER_WITH_WORKERS in names or (
        LOADER_WITHOUT_WORKERS not in names
        and (
            fed
            or waiting > _MOSTLY_WAITING * seen.total
            or (running is not None and seen.total < _HIDDEN * (window.end_ns - window.start_ns))
        )
    )
    # The host's list of processes holds every job's workers, so it is trusted for a lone job only.
    alone = len(attribution.scope.launchers) == 1 and events.capture.ranged
    workers = (running if alone else None) if has_workers else 0
    known = fed or site is not None or "DataLoader" in names or bool(has_workers and running)
    known |= any(frame.file.endswith("data/dataloader.py") for frame in events.frames)
    return Loader(busy, named, has_workers, workers, site, known)


def _before_batches(attribution: Attribution, launcher: Launcher) -> Intervals:
    """From the thread's last dealing with the GPU to each copy of a batch."""
    events, calls = attribution.events, attribution.events.calls
    batches = attribution.unnamed_input.batches
    batches = batches[launcher.streams[events.ops.stream[batches]]]
    call = events.ops.call[batches]
    if not len(call):
        return union(call, call)
    dealing = launching_calls(events)
    dealing[attribution.drains.call] = True
    rows = np.flatnonzero(dealing)
    before = rows[np.searchsorted(rows, call) - 1]
    has_before = (before < call) & (calls.thread[before] == calls.thread[call])
    first_step = min((s.host_edges[0] for s in attribution.scope.all_steps), default=0)
    return union(np.where(has_before, calls.end[before], first_step), calls.start[call])
