"""Every event of a trace and every idle stretch, lane by lane, a chunk at a time."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.measure.launches import in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, LATEST, Intervals
from nsysan._model.events import NONE, Events, Ops, Spans
from nsysan._model.names import call_name
from nsysan._render.timeline.downsample import Names
from nsysan._render.timeline.gpu import op_marks, project, stream_label
from nsysan._render.timeline.idle import blame, idle_marks
from nsysan._render.timeline.model import CALL, COPY, LaneKind, Marks, device_title, thread_name
from nsysan._render.timeline.steps import step_lane

DEPTH = 255  # Perfetto drops what is nested much deeper
CHUNK = 2**15


class Nesting:
    """Takes one lane's events in order of start, the outer first, a chunk at a time."""

    def __init__(self) -> None:
        self._reach = EARLIEST
        self._open: list[int] = []  # ends, in row 0
        self._spare: list[tuple[int, int]] = []  # a heap of each other row's last end

    def rows(self, start: Array, end: Array) -> Array:
        """Row 0 for each event that nests there; any other row holds no overlap at all."""
        reach = np.maximum.accumulate(np.append(self._reach, end))
        self._reach = int(reach[-1])
        alone = (start >= reach[:-1]) & (end <= np.append(start[1:], EARLIEST))
        crowded = np.flatnonzero(~alone)
        rows = np.zeros(len(start), np.int64)
        rows[crowded] = list(map(self._place, start[crowded].tolist(), end[crowded].tolist()))
        return rows

    def _place(self, start: int, end: int) -> int:
        while self._open and self._open[-1] <= start:
            self._open.pop()
        if not self._open or (end <= self._open[-1] and len(self._open) < DEPTH):
            self._open.append(end)
            return 0
        free = self._spare and self._spare[0][0] <= start
        row = heapq.heappop(self._spare)[1] if free else len(self._spare) + 1
        heapq.heappush(self._spare, (end, row))
        return row


@dataclass(frozen=True)
class Batch:
    """Some events of one lane. Those of one lane and row nest, or do not overlap."""

    group: str
    lane: str
    kind: LaneKind
    marks: Marks
    names: Names
    launch: Array  # the same number in a call and in the operations it launched, else NONE
    row: int = 0


def every_batch(attribution: Attribution) -> Iterator[Batch]:
    nestings: dict[tuple[str, str], Nesting] = defaultdict(Nesting)
    for batch in _batches(attribution):
        # Of two that begin together, the longer holds the other.
        order = np.lexsort([-batch.marks.end, batch.marks.start])
        marks, launch = batch.marks[order], batch.launch[order]
        rows = nestings[batch.group, batch.lane].rows(marks.start, marks.end)
        for row in np.flatnonzero(np.bincount(rows)).tolist():
            yield replace(batch, marks=marks[rows == row], launch=launch[rows == row], row=row)


def _batches(attribution: Attribution) -> Iterator[Batch]:
    scope, events = attribution.scope, attribution.events
    for device in scope.devices:
        title = device_title(scope, device)
        if series := scope.steps_on(device):
            names, always = Names(events), Intervals(np.array([EARLIEST]), np.array([LATEST]))
            marks = step_lane(series, always, names).marks
            yield Batch(title, "Steps", "steps", marks, names, np.full(len(marks), NONE))
        yield from _spans(events, title, "Ranges, on the GPU", "projected", project(scope, device))
        yield from _operations(scope, device, title)
        yield from _idle(attribution, device, title)
    yield from _threads(scope)


def _operations(scope: Scope, device: int, title: str) -> Iterator[Batch]:
    events, rows = scope.events, scope.activity[device].rows
    for first in range(rows.start, rows.stop, CHUNK):
        chunk, names = np.arange(first, min(first + CHUNK, rows.stop)), Names(events)
        ops, marks = events.ops[chunk], op_marks(events, chunk, names)
        keys, launch = ops.stream.astype(np.int64) * 2 + (marks.tone == COPY), _launch(events, ops)
        for key in np.unique(keys).tolist():
            kind: LaneKind = "copies" if key % 2 else "kernels"
            lane = f"{kind.capitalize()}, {stream_label(scope, key // 2)}"
            yield Batch(title, lane, kind, marks[keys == key], names, launch[keys == key])


def _launch(events: Events, ops: Ops) -> Array:
    """Clocks can disagree, and a viewer rejects an arrow that points back in time."""
    launch, known = np.full(len(ops), NONE), np.flatnonzero(ops.call >= 0)
    known = known[events.calls.start[ops.call[known]] < ops.start[known]]
    launch[known] = ops.call[known]
    return launch


def _idle(attribution: Attribution, device: int, title: str) -> Iterator[Batch]:
    """Also outside the window, whose edges are kept so that its totals are those of `gaps`."""
    activity = attribution.scope.activity[device]
    window = attribution.scope.span(device)
    cuts = activity.compute.start[CHUNK::CHUNK].tolist()
    for start, end in pairwise(sorted({activity.first, activity.last, *window, *cuts})):
        names = Names(attribution.events)
        pieces = blame(attribution, attribution.chunk(device, start, end).all_pieces())
        marks = idle_marks(pieces, names)
        yield Batch(title, "Idle, by cause", "idle", marks, names, np.full(len(marks), NONE))


def _threads(scope: Scope) -> Iterator[Batch]:
    events = scope.events
    launching = np.zeros(len(events.calls) + 1, bool)  # the last takes NONE
    for ops in in_chunks(events.ops):
        launching[_launch(events, ops)] = True
    mains = {launcher.main for launcher in scope.launchers}
    everyone = range(len(events.threads))
    for thread in sorted(everyone, key=lambda t: (t not in mains, -len(events.calls.of(t)))):
        title = f"CPU · pid {events.processes[events.threads[thread].process].pid}"
        name, calls = thread_name(events, thread), events.calls.rows_of(thread)

        def launch(rows: Array, first: int = calls.start) -> Array:
            return np.where(launching[rows + first], rows + first, NONE)

        lane = f"{events.capture.profiler.range_lane}, {name}"
        yield from _spans(events, title, lane, "ranges", events.ranges.of(thread))
        yield from _spans(
            events, title, f"CUDA calls, {name}", "calls", events.calls[calls], launch
        )
        yield from _spans(events, title, f"OS calls, {name}", "os", events.os_calls.of(thread))
        lane = f"Profiler and loading, {name}"
        yield from _spans(events, title, lane, "overhead", events.overheads.of(thread))


def _spans(
    events: Events,
    title: str,
    lane: str,
    kind: LaneKind,
    spans: Spans,
    launch: Callable[[Array], Array] = lambda rows: np.full(len(rows), NONE),
) -> Iterator[Batch]:
    for first in range(0, len(spans), CHUNK):
        part, names = spans[first : first + CHUNK], Names(events)
        name = names.of(part.name, call_name if kind == "calls" else str)
        marks = Marks(part.start, part.end, name, np.full(len(part), CALL), np.zeros_like(name))
        yield Batch(title, lane, kind, marks, names, launch(first + np.arange(len(part))))
