"""Which process and thread launched each operation, and when."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nsysan._base.arrays import Array, distinct
from nsysan._base.intervals import EARLIEST
from nsysan._model.events import BEFORE_CAPTURE, NONE, Events, Memory, Ops

_CHUNK = 2**18
_SAMPLE = 50_000
_QUICK_NS = (200_000, 1_000_000)
_INTERVALS_IN_QUICK = 8


@dataclass(frozen=True)
class Launcher:
    """A process with GPU work."""

    process: int
    op_count: int
    streams: Array  # a mask over `Events.streams`
    device: int  # where most of its operations ran
    threads: list[int]  # those that launched something, the busiest first
    main: int | None  # the one that runs the program's loop


def find_launchers(events: Events) -> list[Launcher]:
    by_stream = np.zeros(len(events.streams), np.int64)
    by_thread = np.zeros(len(events.threads), np.int64)
    for ops in in_chunks(events.ops):
        by_stream += np.bincount(ops.stream, minlength=len(by_stream))
        callers = events.calls.thread.take(ops.call[ops.call >= 0])
        by_thread += np.bincount(callers, minlength=len(by_thread))
    process_of = np.array([stream.process for stream in events.streams])
    device_of = np.array([stream.device for stream in events.streams])
    busiest = [t for t in np.argsort(-by_thread, kind="stable").tolist() if by_thread[t]]
    launchers = []
    for process in distinct(process_of[by_stream > 0]).tolist():
        own = process_of == process
        threads = [t for t in busiest if events.threads[t].process == process]
        device = int(np.bincount(device_of[own], by_stream[own]).argmax())
        main = next((t for t in threads if not events.threads[t].autograd), None)
        launchers.append(Launcher(process, int(by_stream[own].sum()), own, device, threads, main))
    return launchers


def in_chunks(ops: Ops, launcher: Launcher | None = None) -> Iterator[Ops]:
    """A little at a time, so that temporaries stay small and in the CPU's cache."""
    for first in range(0, len(ops), _CHUNK):
        part = ops[first : first + _CHUNK]
        yield (
            part
            if launcher is None or launcher.streams.all()
            else (part[launcher.streams[part.stream]])
        )


def launching_calls(events: Events) -> Array:
    """A mask over `Events.calls`: those whose GPU work was recorded."""
    launching = np.zeros(len(events.calls), bool)
    for ops in in_chunks(events.ops):
        launching[ops.call[ops.call >= 0]] = True
    return launching


def lacks_launches(events: Events, launcher: Launcher) -> bool:
    unknown = sum(np.count_nonzero(ops.call == NONE) for ops in in_chunks(events.ops, launcher))
    # Pages of managed memory move with no call.
    pages = events.ops[events.copies.op[events.copies.memory == Memory.MANAGED]]
    moved = np.count_nonzero((pages.call == NONE) & launcher.streams[pages.stream])
    return bool(2 * (unknown - moved) > launcher.op_count - moved)


def launch_times(events: Events, ops: Ops) -> Array:
    """When each was launched. Without a recorded call, its own start is the best bound."""
    if not len(events.calls):
        return ops.start
    times = events.calls.start.take(ops.call, mode="clip")
    if (unknown := np.flatnonzero(ops.call < 0)).size:
        times[unknown] = np.where(ops.call[unknown] == BEFORE_CAPTURE, EARLIEST, ops.start[unknown])
    return np.asarray(times)


def sample_launch_times(events: Events, launcher: Launcher) -> Array:
    """Sorted times of launches spread evenly over the trace."""
    stride = max(1, launcher.op_count // _SAMPLE) | 1
    parts = [launch_times(events, ops[::stride]) for ops in in_chunks(events.ops, launcher)]
    return np.sort(np.concatenate(parts))


def quick_threshold(events: Events) -> int:
    """Host time below this is ordinary dispatch. It grows with the usual launch interval."""
    middle = max(0, (len(events.ops) - _SAMPLE) // 2)
    calls = events.ops.call[middle : middle + _SAMPLE]
    calls = distinct(calls[calls >= 0])
    intervals = np.diff(events.calls.start[calls])[np.diff(events.calls.thread[calls]) == 0]
    # A handful of launches says nothing about the speed of dispatch.
    usual = float(np.median(intervals)) if len(intervals) >= 100 else 0.0
    if usual > _QUICK_NS[1] / 2:  # graph replays, or one launch a step
        usual = 0.0
    return int(np.clip(_INTERVALS_IN_QUICK * usual, *_QUICK_NS))
