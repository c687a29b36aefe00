"""A GPU's lanes: the kernels and the copies of each stream, and ranges on the GPU's clock."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nsysan._analysis.measure.launches import Launcher, in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, LATEST, Intervals
from nsysan._model.events import Direction, Events, HostRanges, Memory, OpKind, Role
from nsysan._model.kernel_names import short_kernel_name
from nsysan._render.timeline.downsample import CHUNK, Downsampler, Names, shallow
from nsysan._render.timeline.model import COMMUNICATION, COMPUTE, COPY, Lane, LaneKind, Marks

STREAMS = 6  # with lanes of their own
TONE_OF_KIND = np.array([COMPUTE, COMPUTE, COMMUNICATION, COPY, COPY], np.int32)
_TONES = 3
_KINDS: list[tuple[LaneKind, tuple[int, ...]]] = [
    ("kernels", (COMPUTE, COMMUNICATION)),
    ("copies", (COPY,)),
]


def stream_lanes(
    scope: Scope, device: int, edges: Array, detail: Intervals, names: Names
) -> list[Lane]:
    events, rows = scope.events, scope.activity[device].rows
    labels, slot_of_stream = _slots(scope, device)
    samplers: dict[int, Downsampler] = defaultdict(lambda: Downsampler(edges, detail))
    kept: dict[int, list[Array]] = defaultdict(list)
    for first in range(rows.start, rows.stop, CHUNK):
        ops = events.ops[first : min(first + CHUNK, rows.stop)]
        keys = slot_of_stream[ops.stream] * _TONES + TONE_OF_KIND[ops.kind]
        for key in np.flatnonzero(np.bincount(keys)).tolist():
            own = np.flatnonzero(keys == key)
            kept[key].append(first + own[samplers[key].add(ops.start[own], ops.end[own])])
    lanes = []
    for kind, tones in _KINDS:
        for slot, label in enumerate(labels):
            cover = {tone: samplers[slot * _TONES + tone].cover for tone in tones}
            if cover := {tone: ns for tone, ns in cover.items() if ns.any()}:
                shown = np.concatenate([r for tone in cover for r in kept[slot * _TONES + tone]])
                marks = op_marks(events, np.sort(shown), names)
                lanes.append(Lane(kind, f"{kind.capitalize()}, {label}", marks, cover))
    return lanes


def stream_label(scope: Scope, index: int) -> str:
    stream = scope.events.streams[index]
    if len(scope.launchers_on(stream.device)) == 1:
        return f"stream {stream.id}"
    return f"pid {scope.events.processes[stream.process].pid}, stream {stream.id}"


def _slots(scope: Scope, device: int) -> tuple[list[str], Array]:
    """The busiest streams have a slot each, and the rest share one."""
    events = scope.events
    streams = [i for i, stream in enumerate(events.streams) if stream.device == device]
    rest = []
    if len(streams) > STREAMS:
        ops = events.ops[scope.activity[device].rows]
        busy = np.zeros(len(events.streams))
        for first in range(0, len(ops), CHUNK):
            part = ops[first : first + CHUNK]
            busy += np.bincount(part.stream, part.end - part.start, len(busy))
        rest = [f"{len(streams) - STREAMS + 1} more streams"]
        streams = sorted(sorted(streams, key=lambda stream: -busy[stream])[: STREAMS - 1])
    slots = np.full(len(events.streams), len(streams), np.int32)
    slots[streams] = np.arange(len(streams))
    return [stream_label(scope, stream) for stream in streams] + rest, slots


def op_marks(events: Events, rows: Array, names: Names) -> Marks:
    ops = events.ops[rows]
    name, size = names.of(ops.name, short_kernel_name), np.zeros(len(rows), np.int64)
    at = np.flatnonzero(ops.kind == OpKind.MEMCPY)
    copies = events.copies[np.searchsorted(events.copies.op, rows[at])]
    sorts, which = np.unique(copies.direction * len(Memory) + copies.memory, return_inverse=True)
    pairs = (divmod(sort, len(Memory)) for sort in sorts.tolist())
    texts = [copy_name(Direction(d).name.lower(), Memory(m).name.lower()) for d, m in pairs]
    name[at] = np.array([names.of_text(text) for text in texts], np.int64)[which]
    size[at] = copies.bytes.clip(0)
    return Marks(ops.start, ops.end, name, TONE_OF_KIND[ops.kind], size)


def copy_name(direction: str, memory: str) -> str:
    way = "" if direction == "unknown" else direction.replace("_to_", " → ")
    return f"memcpy {way}".strip() + ("" if memory in ("unknown", "device") else f", {memory}")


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
