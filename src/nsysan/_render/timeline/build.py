"""Put a timeline together."""

from collections.abc import Collection

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.measure.launches import in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, join, union
from nsysan._base.units import plural
from nsysan._model.events import NONE
from nsysan._render.timeline import host, steps
from nsysan._render.timeline.downsample import LEVELS, Names, shallow, touching
from nsysan._render.timeline.gpu import project, stream_lanes
from nsysan._render.timeline.idle import Blamed, Idle, find_idle
from nsysan._render.timeline.listed import find_unseen
from nsysan._render.timeline.model import (
    Cover,
    Extent,
    Group,
    Lane,
    Timeline,
    device_title,
    thread_title,
)
from nsysan._render.timeline.python import python_lane

_MARKS_PER_OP = 3  # itself, and the two parts of the gap before it
_TYPICAL_SHARE, _WORST_SHARE, _SPOTS_SHARE = 0.35, 0.25, 0.4
_LISTED_SHARE = 0.05
_FRACTIONS = np.append(0.8 ** np.arange(120), 0)
BINS = 2000
DEVICES = 8
THREADS = 16
_STEP_ALLOWANCE = 2000  # marks in what stands in for a step, where there are none


class MarkCounter:
    """About how many marks a stretch of time takes to draw."""

    def __init__(self, scope: Scope, devices: list[int], threads: list[int]) -> None:
        events = scope.events
        tables = (events.calls, events.os_calls, events.ranges)
        self._starts = [(events.ops.start[scope.activity[d].rows], _MARKS_PER_OP) for d in devices]
        self._starts += [(table.of(thread).start, 1) for table in tables for thread in threads]
        for samples in map(events.samples.of, threads):
            self._starts.append((samples.start[np.diff(samples.name, prepend=-1) != 0], 1))

    def count(self, start: Array, end: Array) -> Array:
        counts = [
            weight * (np.searchsorted(starts, end) - np.searchsorted(starts, start))
            for starts, weight in self._starts
        ]
        return np.asarray(np.sum(counts, axis=0))

    def fit(self, core: Extent, margin: int, allowance: float) -> tuple[int, int]:
        """`core` with as much of the margin as fits; failing that, as much of its beginning."""
        margins = (margin * _FRACTIONS).astype(np.int64)
        lengths = ((core.end - core.start) * _FRACTIONS).astype(np.int64)
        start = np.append(core.start - margins, np.full(len(lengths), core.start))
        end = np.append(core.end + margins, core.start + lengths)
        widest = int(np.argmax(self.count(start, end) <= allowance))
        return int(start[widest]), int(end[widest])


def choose_detail(
    counter: MarkCounter,
    whole: Extent,
    typical: Extent,
    worst: Extent | None,
    spots: list[Extent],
    allowance: int,
) -> Intervals:
    """All of it if that fits the allowance of marks."""
    start, end = np.array([whole.start]), np.array([whole.end])
    if counter.count(start, end)[0] <= allowance:
        return Intervals(start, end)
    step = typical.end - typical.start
    parts = [counter.fit(typical, 3 * step, _TYPICAL_SHARE * allowance)]
    if worst:
        parts.append(counter.fit(worst, step, _WORST_SHARE * allowance))
    parts += _around(counter, spots, step // 2, _SPOTS_SHARE * allowance)
    return _joined(parts, whole)


def _around(
    counter: MarkCounter, spots: list[Extent], margin: int, allowance: float
) -> list[tuple[int, int]]:
    return [counter.fit(s, max(s.end - s.start, margin), allowance / len(spots)) for s in spots]


def _joined(parts: list[tuple[int, int]], whole: Extent) -> Intervals:
    return union(*np.array(parts, np.int64).T).clip(whole.start, whole.end)


def build_timeline(
    attribution: Attribution,
    spots: list[Extent],
    allowance: int,
    peers: dict[int, Intervals],
    listed: Collection[str] = (),
) -> Timeline:
    """About `allowance` marks, spent on two steps, `spots`, and one of each `listed` name."""
    scope, events = attribution.scope, attribution.events
    main = scope.main_device
    devices = [main, *(device for device in scope.devices if device != main)][:DEVICES]
    targets = _targets(scope, devices)
    all_threads = _threads(scope, devices, targets)
    threads = dict(list(all_threads.items())[:THREADS])
    spans = [scope.span(device) for device in devices]
    whole = Extent(None, min(span[0] for span in spans), max(span[1] for span in spans))
    counter = MarkCounter(scope, devices, list(threads))

    series = scope.steps.inside(*scope.span(main)) if scope.steps else None
    typical = steps.typical_step(series, events) if series else _middle(counter, whole)
    worst = steps.worst_step(series) if series else None
    detail = choose_detail(counter, whole, typical, worst, spots, allowance)
    tables = [events.ops[scope.activity[device].rows] for device in devices]
    if unseen := find_unseen(
        events, [*tables, *map(events.ranges.of, threads)], listed, whole, detail
    ):
        parts = _around(counter, unseen, 0, _LISTED_SHARE * allowance)
        detail = join(detail, _joined(parts, whole))
    even = whole.start + np.linspace(0, whole.end - whole.start, BINS + 1)[:-1].astype(np.int64)
    edges = np.unique(np.concatenate([even, [whole.end], detail.start, detail.end]))
    bars = series.edges[steps.bar_starts(series)] if series else edges
    idle = {
        d: find_idle(attribution, d, np.union1d(edges, bars), detail, peers.get(d)) for d in devices
    }

    names, groups, too_deep = Names(events), [], 0
    blamed = [each.pieces for each in idle.values()]
    for device in devices:
        groups.append(_device_group(scope, device, idle[device], edges, detail, names))
        for thread, fed in threads.items():
            if fed[-1] != device:  # it lies under all the GPUs that it feeds
                continue
            ranges, hidden = host.range_lane(events, thread, edges, detail, names)
            functions = python_lane(
                events, thread, edges, detail, names, _own(scope, thread, blamed)
            )
            split = targets if len(fed) > 1 else None
            calls = host.call_lanes(events, thread, edges, detail, names, blamed, split)
            ids = sorted(events.devices[each].id for each in fed)
            title = thread_title(scope, thread) + _for_gpus(ids) * (len(scope.devices) > 1)
            groups.append(Group(title, None, _in_use([ranges, functions, *calls]), ids))
            too_deep += hidden
    left_out = [
        (len(scope.devices) - len(devices), "more GPU", " (choose one with --gpu)"),
        (len(all_threads) - len(threads), "more launching thread", ""),
        (too_deep, "range", f" nested more than {LEVELS} deep"),
    ]
    return Timeline(
        device=events.devices[main].id,
        edges=edges,
        detail=detail,
        names=names.listed(),
        groups=[group for group in groups if group.lanes],
        overview=_budget(scope, idle[main], edges),
        typical=typical,
        worst=worst,
        steps=steps.step_bars(series, _budget(scope, idle[main], bars)) if series else None,
        left_out=[plural(count, noun) + more for count, noun, more in left_out if count],
    )


def _targets(scope: Scope, devices: list[int]) -> Array | None:
    """For each call, the id of the GPU on which it launched work, or NONE. None with one GPU."""
    if len(devices) == 1:
        return None
    events = scope.events
    targets = np.full(len(events.calls), NONE, np.int16)
    for device in devices:
        for ops in in_chunks(events.ops[scope.activity[device].rows]):
            targets[ops.call[ops.call >= 0]] = events.devices[device].id
    return targets


def _for_gpus(ids: list[int]) -> str:
    *others, last = map(str, ids)
    return f" · for GPUs {', '.join(others)} and {last}" if others else f" · for GPU {last}"


def _threads(scope: Scope, devices: list[int], targets: Array | None) -> dict[int, list[int]]:
    """Each thread with the devices that it feeds. Those that run a loop come first."""
    loops = [(each.thread, each.launcher) for each in scope.all_steps]
    loops += [(launcher.main, launcher) for launcher in scope.launchers]
    rest = [(thread, launcher) for launcher in scope.launchers for thread in launcher.threads]
    events, feeds = scope.events, {}
    for thread, launcher in loops + rest:
        used = [d for d in devices if any(launcher is each for each in scope.launchers_on(d))]
        if thread is not None and used:
            own = () if targets is None else np.unique(targets[events.calls.rows_of(thread)])
            feeds[thread] = [d for d in used if events.devices[d].id in own] or used
    return feeds


def _own(scope: Scope, thread: int, idle: list[Blamed]) -> list[Blamed]:
    """An autograd thread has no Python stack: that of the loop stands for it."""
    threads = [thread]
    for launcher in scope.launchers:
        if launcher.main == thread:
            threads += [each for each in launcher.threads if scope.events.threads[each].autograd]
    return [pieces[np.isin(pieces.thread, threads)] for pieces in idle]


def _middle(counter: MarkCounter, whole: Extent) -> Extent:
    middle = (whole.start + whole.end) // 2
    start, end = counter.fit(Extent(None, middle, middle), whole.end - middle, _STEP_ALLOWANCE)
    return Extent(None, max(start, whole.start), max(end, start + 1))


def _device_group(
    scope: Scope, device: int, idle: Idle, edges: Array, detail: Intervals, names: Names
) -> Group:
    series = scope.steps_on(device)
    lanes = [steps.step_lane(series, detail, names)] if series else []
    ranges = project(scope, device)
    ranges = ranges[touching(ranges.start, ranges.end, detail)]
    marks = host.range_marks(ranges[shallow(ranges.start, ranges.end)], names)
    lanes.append(Lane("projected", "Ranges, on the GPU", marks))
    lanes += stream_lanes(scope, device, edges, detail, names)
    lanes = [*_in_use(lanes), idle.lane(edges, names)]
    return Group(device_title(scope, device), scope.events.devices[device].id, lanes)


def _in_use(lanes: list[Lane]) -> list[Lane]:
    return [lane for lane in lanes if len(lane.marks) or any(map(np.any, lane.cover.values()))]


def _budget(scope: Scope, idle: Idle, edges: Array) -> Cover:
    inside = edges.clip(*scope.span(scope.main_device))
    *working, _ = scope.activity[scope.main_device].budgets(inside[:-1], inside[1:])
    return {tone: ns for tone, ns in enumerate(working) if ns.any()} | idle.cover(edges)
