"""Put a timeline together."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.study import Study
from nsysan._analysis.timeline import host, steps
from nsysan._analysis.timeline.detail import Census, choose_detail
from nsysan._analysis.timeline.gpu import stream_lanes
from nsysan._analysis.timeline.idle import Idle, find_idle
from nsysan._analysis.timeline.model import Cover, Group, Lane, Stretch, Timeline
from nsysan._analysis.timeline.projection import project
from nsysan._analysis.timeline.sieve import LEVELS, Names, shallow, touching
from nsysan._analysis.timeline.titles import device_title, thread_title
from nsysan._intervals import Array, Intervals
from nsysan._units import plural

BINS = 2000
DEVICES = 8
THREADS = 16
_STEP_ALLOWANCE = 2000  # marks in what stands in for a step, where there are none


def build_timeline(attribution: Attribution, spots: list[Stretch], allowance: int) -> Timeline:
    """About `allowance` marks at most, spent on two steps and the surroundings of `spots`."""
    study, events = attribution.study, attribution.events
    main = study.main_device
    devices = [main, *(device for device in study.devices if device != main)][:DEVICES]
    all_threads = _threads(study, devices)
    threads = dict(list(all_threads.items())[:THREADS])
    spans = [study.span(device) for device in devices]
    whole = Stretch(None, min(span[0] for span in spans), max(span[1] for span in spans))
    census = Census(study, devices, list(threads))

    series = study.steps.inside(*study.span(main)) if study.steps else None
    typical = steps.typical_step(series, events) if series else _middle(census, whole)
    worst = steps.worst_step(series) if series else None
    detail = choose_detail(census, whole, typical, worst, spots, allowance)
    even = whole.start + np.linspace(0, whole.end - whole.start, BINS + 1)[:-1].astype(np.int64)
    edges = np.unique(np.concatenate([even, [whole.end], detail.start, detail.end]))
    bars = series.edges[steps.bar_starts(series)] if series else edges
    idle = {d: find_idle(attribution, d, np.union1d(edges, bars), detail) for d in devices}

    names, groups, too_deep = Names(events), [], 0
    blamed = [each.pieces for each in idle.values()]
    for device in devices:
        groups.append(_device_group(study, device, idle[device], edges, detail, names))
        for thread in (thread for thread, home in threads.items() if home == device):
            ranges, hidden = host.range_lane(events, thread, edges, detail, names)
            lanes = [ranges, *host.call_lanes(events, thread, edges, detail, names, blamed)]
            groups.append(Group(thread_title(study, thread), None, _in_use(lanes)))
            too_deep += hidden
    left_out = [
        (len(study.devices) - len(devices), "more GPU", " (choose one with --gpu)"),
        (len(all_threads) - len(threads), "more launching thread", ""),
        (too_deep, "range", f" nested more than {LEVELS} deep"),
    ]
    return Timeline(
        device=events.devices[main].id,
        edges=edges,
        detail=detail,
        names=names.listed(),
        groups=[group for group in groups if group.lanes],
        overview=_budget(study, idle[main], edges),
        typical=typical,
        worst=worst,
        steps=steps.step_bars(series, _budget(study, idle[main], bars)) if series else None,
        left_out=[plural(count, noun) + more for count, noun, more in left_out if count],
    )


def _threads(study: Study, devices: list[int]) -> dict[int, int]:
    """Each thread with the device it is drawn under. Those that run a loop come first."""
    loops = [(each.thread, each.launcher) for each in study.all_steps]
    loops += [(launcher.main, launcher) for launcher in study.launchers]
    rest = [(thread, launcher) for launcher in study.launchers for thread in launcher.threads]
    homes = {}
    for thread, launcher in loops + rest:
        used = [d for d in devices if any(launcher is each for each in study.launchers_on(d))]
        if thread is not None and used:
            homes[thread] = launcher.device if launcher.device in used else used[0]
    return homes


def _middle(census: Census, whole: Stretch) -> Stretch:
    middle = (whole.start + whole.end) // 2
    start, end = census.fit(Stretch(None, middle, middle), whole.end - middle, _STEP_ALLOWANCE)
    return Stretch(None, max(start, whole.start), max(end, start + 1))


def _device_group(
    study: Study, device: int, idle: Idle, edges: Array, detail: Intervals, names: Names
) -> Group:
    series = study.steps_on(device)
    lanes = [steps.step_lane(series, detail, names)] if series else []
    ranges = project(study, device)
    ranges = ranges[touching(ranges.start, ranges.end, detail)]
    marks = host.range_marks(ranges[shallow(ranges.start, ranges.end)], names)
    lanes.append(Lane("projected", "Ranges, on the GPU", marks))
    lanes += stream_lanes(study, device, edges, detail, names)
    lanes = [*_in_use(lanes), idle.lane(edges, names)]
    return Group(device_title(study, device), study.events.devices[device].id, lanes)


def _in_use(lanes: list[Lane]) -> list[Lane]:
    return [lane for lane in lanes if len(lane.marks) or any(map(np.any, lane.cover.values()))]


def _budget(study: Study, idle: Idle, edges: Array) -> Cover:
    inside = edges.clip(*study.span(study.main_device))
    *working, _ = study.activity[study.main_device].budgets(inside[:-1], inside[1:])
    return {tone: ns for tone, ns in enumerate(working) if ns.any()} | idle.cover(edges)
