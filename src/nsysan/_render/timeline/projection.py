"""Ranges on the GPU's clock: from the first operation launched inside to the end of the last."""

from collections.abc import Iterator

import numpy as np

from nsysan._analysis.measure.launches import Launcher, in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.intervals import EARLIEST, LATEST, Array
from nsysan._model.events import Events, HostRanges, Role
from nsysan._render.timeline.downsample import shallow


def project(scope: Scope, device: int) -> HostRanges:
    """Sorted by start, the outer first. Steps and operators are left out."""
    parts = [
        _project(scope, device, ranges, threads)
        for launcher in scope.launchers_on(device)
        for ranges, threads in _owners(scope, launcher)
    ]
    ranges = HostRanges.concatenate(parts)
    return ranges[np.lexsort([-ranges.end, ranges.start])]


def _owners(scope: Scope, launcher: Launcher) -> Iterator[tuple[HostRanges, list[int]]]:
    """Each thread's ranges, and whose launches they hold: autograd works for the main thread."""
    events = scope.events
    helpers = [thread for thread in launcher.threads if events.threads[thread].autograd]
    steps = {name for each in scope.all_steps if each.launcher is launcher for name in each.names}
    is_step = events.names_where(steps.__contains__)
    for thread in launcher.threads:
        ranges = events.ranges.of(thread)
        ranges = ranges[~np.isin(ranges.role, (Role.OPERATOR, Role.STEP)) & ~is_step[ranges.name]]
        if len(ranges):
            threads = [thread, *helpers] if thread == launcher.main else [thread]
            yield ranges[shallow(ranges.start, ranges.end)], threads


def _project(scope: Scope, device: int, ranges: HostRanges, threads: list[int]) -> HostRanges:
    events = scope.events
    start, end = np.full(len(ranges), LATEST), np.full(len(ranges), EARLIEST)
    for ops in in_chunks(events.ops[scope.activity[device].rows]):
        rows = np.flatnonzero(_made_by(events, ops.call, threads))
        if not len(rows):
            continue
        times = events.calls.start[ops.call[rows]]
        order = np.argsort(times, kind="stable")
        times, rows = times[order], np.append(rows[order], 0)  # `reduceat` needs one to spare
        near = np.flatnonzero((ranges.start <= times[-1]) & (ranges.end > times[0]))
        bounds = np.searchsorted(times, np.stack([ranges.start[near], ranges.end[near]], axis=1))
        holding = bounds[:, 0] < bounds[:, 1]
        near, bounds = near[holding], bounds[holding].ravel()
        start[near] = np.minimum(start[near], np.minimum.reduceat(ops.start[rows], bounds)[::2])
        end[near] = np.maximum(end[near], np.maximum.reduceat(ops.end[rows], bounds)[::2])
    moved = HostRanges(
        start, end, ranges.thread, ranges.name, ranges.role, ranges.color, ranges.site
    )
    return moved[end > start]


def _made_by(events: Events, calls: Array, threads: list[int]) -> Array:
    made = np.zeros(len(calls), bool)
    for rows in map(events.calls.rows_of, threads):
        made |= (calls >= rows.start) & (calls < rows.stop)
    return made
