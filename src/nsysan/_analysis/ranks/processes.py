"""Which processes of a trace are ranks, and the events of each alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsysan._analysis.measure.launches import Launcher, find_launchers
from nsysan._base.arrays import Array
from nsysan._model.events import Events, OpKind

_MINOR = 0.05  # of the busiest process's operations
_MINOR_WITHOUT_RANGES = 0.5
_MINOR_DEVICE = 0.25  # of the operations on the process's busiest GPU


@dataclass(frozen=True)
class Placement:
    """A rank: a process on a GPU. Both are indexes."""

    process: int
    device: int


def find_placements(events: Events) -> tuple[list[Placement], list[int]]:
    """The ranks, and the pids of the helpers: processes with GPU work that is not a rank's."""
    launchers = find_launchers(events)
    talking = np.unique(events.ops.stream[events.ops.kind == OpKind.COLLECTIVE]).tolist()
    # One process may drive a rank on each of several GPUs.
    placements = {Placement(events.streams[s].process, events.streams[s].device) for s in talking}
    if not placements:
        placements = {
            placement
            for each in _major(events, launchers)
            for placement in _placements_of(events, each)
        }
    helpers = {each.process for each in launchers} - {placement.process for placement in placements}
    return (
        sorted(placements, key=lambda placement: (placement.process, placement.device)),
        sorted(events.processes[process].pid for process in helpers),
    )


def _major(events: Events, launchers: list[Launcher]) -> list[Launcher]:
    most = max(each.op_count for each in launchers)
    ranged = {events.threads[t].process for t in np.unique(events.ranges.thread).tolist()}
    return [
        each
        for each in launchers
        if each.op_count
        >= most * (_MINOR if each.process in ranged or not ranged else _MINOR_WITHOUT_RANGES)
    ]


def _placements_of(events: Events, launcher: Launcher) -> list[Placement]:
    counts = [
        np.count_nonzero(launcher.streams[events.ops.stream[r]]) for r in events.device_rows()
    ]
    least = _MINOR_DEVICE * max(counts)
    return [Placement(launcher.process, d) for d, count in enumerate(counts) if count >= least]


def events_of(events: Events, process: int) -> Events:
    """Without the other processes' events. The lists stay whole, so that indexes keep."""
    if len(events.processes) == 1:
        return events
    threads = np.array([thread.process == process for thread in events.threads], bool)
    streams = np.array([stream.process == process for stream in events.streams], bool)
    own_ops, own_calls = streams[events.ops.stream], threads[events.calls.thread]
    call_rows = np.where(own_calls, np.cumsum(own_calls) - 1, -1)

    def renumber(calls: Array) -> Array:
        calls = calls.copy()
        calls[calls >= 0] = call_rows[calls[calls >= 0]]
        return calls

    ops, copies = events.ops[own_ops], events.copies[own_ops[events.copies.op]]
    waits = events.stream_waits[streams[events.stream_waits.stream]]
    grids = events.load_grids
    hosts: dict[str, Any] = {k: t[threads[t.thread]] for k, t in events.host_tables().items()}
    return replace(
        events,
        ops=replace(ops, call=renumber(ops.call)),
        copies=replace(copies, op=np.searchsorted(np.flatnonzero(own_ops), copies.op)),
        **hosts,
        stream_waits=replace(
            waits, call=renumber(waits.call), record_call=renumber(waits.record_call)
        ),
        load_grids=(lambda: grids()[own_ops]) if grids else None,
    )
