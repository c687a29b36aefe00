"""The lanes of a launching thread: its ranges, CUDA calls and OS calls."""

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, innermost, sum_by, union
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Events, HostRanges, Spans
from nsysan._model.names import call_name
from nsysan._render.timeline.downsample import Downsampler, Names, shallow
from nsysan._render.timeline.idle import Blamed
from nsysan._render.timeline.model import (
    CALL,
    FIRST_CAUSE,
    IDLE_TONES,
    OWN_COLOR,
    RANGE,
    Lane,
    LaneKind,
    Marks,
)

# Either will do. A long sync is not at fault for the few microseconds that it takes to return.
_BLAMED_SHARE, _BLAMED_NS = 0.1, {"calls": 30_000, "os": 300_000}
_LAUNCHING = FIRST_CAUSE + Cause.LAUNCH_OVERHEAD


def range_lane(
    events: Events, thread: int, edges: Array, detail: Intervals, names: Names
) -> tuple[Lane, int]:
    """Also returns how many ranges were nested too deeply to draw."""
    ranges, sampler = events.ranges.of(thread), Downsampler(edges, detail)
    ranges = ranges[sampler.add_all(ranges.start, ranges.end)]
    drawn = ranges[shallow(ranges.start, ranges.end)]
    lane = Lane(
        "ranges",
        events.capture.profiler.range_lane,
        range_marks(drawn, names),
        {RANGE: sampler.cover},
    )
    return lane, len(ranges) - len(drawn)


def range_marks(ranges: HostRanges, names: Names) -> Marks:
    tone = np.where(ranges.color >= 0, ranges.color.astype(np.int64) + OWN_COLOR, RANGE)
    return Marks(ranges.start, ranges.end, names.of(ranges.name), tone, np.zeros_like(tone))


def call_lanes(
    events: Events,
    thread: int,
    edges: Array,
    detail: Intervals,
    names: Names,
    idle: list[Blamed],
    targets: Array | None,
) -> list[Lane]:
    """With the GPU of each call in `targets`, the launches on each GPU have a lane."""
    blamed = Blamed.concatenate([part[part.thread == thread] for part in idle])
    calls = events.calls.of(thread)
    tables: list[tuple[LaneKind, str, Spans]] = [("calls", "CUDA calls", calls)]
    if targets is not None:
        own = targets[events.calls.rows_of(thread)]
        gpus = np.unique(own[own != NONE]).tolist()
        tables = [("calls", f"Launches on GPU {gpu}", calls[own == gpu]) for gpu in gpus]
        tables.append(("calls", "Other CUDA calls", calls[own == NONE]))
    tables.append(("os", "OS calls", events.os_calls.of(thread)))
    lanes = []
    for kind, label, spans in tables:
        sampler = Downsampler(edges, detail)
        spans = spans[sampler.add_all(spans.start, spans.end)]
        tone = _tones(spans, blamed[blamed.call >= 0], _BLAMED_NS[kind])
        if kind == "calls":
            tone[(tone == CALL) & _falling_behind(spans, blamed)] = _LAUNCHING
        name = names.of(spans.name, call_name)
        marks = Marks(spans.start, spans.end, name, tone, np.zeros_like(tone))
        lanes.append(Lane(kind, label, marks, {CALL: sampler.cover}))
    return lanes


def _falling_behind(calls: Spans, idle: Blamed) -> Array:
    """Launch overhead names no call, as it is the work of all that are made meanwhile."""
    idle = idle[idle.cause == Cause.LAUNCH_OVERHEAD]
    lost = union(idle.start, idle.end).within(calls.start, calls.end)
    return np.asarray(lost > _BLAMED_SHARE * (calls.end - calls.start))


def _tones(calls: Spans, idle: Blamed, enough_ns: int) -> Array:
    """A call that kept the GPU idle takes the tone of that idle time."""
    found = np.full(len(idle), -1)
    for name in np.unique(idle.call).tolist():
        rows, own = np.flatnonzero(calls.name == name), idle.call == name
        at = innermost(calls.start[rows], calls.end[rows], idle.start[own])
        found[own] = np.append(rows, -1)[at]
    idle, found = idle[found >= 0], found[found >= 0]
    size = len(IDLE_TONES)
    ns = sum_by(found * size + idle.cause, idle.end - idle.start, len(calls) * size)
    ns = ns.reshape(-1, size)
    at_fault = ns.sum(axis=1) >= np.minimum(_BLAMED_SHARE * (calls.end - calls.start), enough_ns)
    return np.where(at_fault, FIRST_CAUSE + ns.argmax(axis=1), CALL)
