"""Steps from ranges."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nsysan._analysis.measure.launches import Launcher, sample_launch_times
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, outermost
from nsysan._capture.hook.step_names import mentions_step, names_step
from nsysan._model.events import Events, HostRanges, Role
from nsysan._model.names import PROFILER_CALL, SERVER_MODE, without_numbers

_OUTER_NAME = re.compile(r"(?<![a-z])epoch(?![a-z])", re.I)
_LAYER_NAME = re.compile(r"(layer|block)s?(?![a-z])|(?<![a-z])h\.#", re.I)
_MODE = "\0"  # stands for a server's mode and shapes in the name of a family
_SHAPES = re.compile(r"\s*[\[({].*=.*")
_NAMED_COVERAGE = 0.6
_UNNAMED_COVERAGE = 0.9


@dataclass(frozen=True)
class HostSteps:
    """Steps as the host went through them."""

    start: Array
    end: int  # of the last
    names: list[str]
    source: Literal["hook", "ranges", "kernels"]
    thread: int | None
    sure: bool = True  # else they may be layers


def by_pattern(events: Events, ranges: HostRanges, pattern: re.Pattern[str]) -> HostSteps | None:
    return on_one_thread(events, ranges[events.names_where(pattern.search)[ranges.name]], "ranges")


def by_hook(events: Events, ranges: HostRanges) -> HostSteps | None:
    return on_one_thread(events, ranges[ranges.role == Role.STEP], "hook")


def by_repetition(
    events: Events, launcher: Launcher, ranges: HostRanges
) -> tuple[HostSteps | None, HostSteps | None]:
    """The best family of ranges that is named like steps, and the best that only acts like them.

    It must hold most of the launches made while it repeats, which rules out `get batch` and
    `optimizer.step`.
    """
    if not len(ranges := ranges[ranges.role == Role.USER]):
        return None, None
    launches = sample_launch_times(events, launcher)
    named, unnamed = [], []
    for text, rows in families(events, ranges):
        serves = _MODE in text
        looks_right = serves or mentions_step(text)
        if not looks_right and (len(rows) < 3 or _OUTER_NAME.search(text)):
            continue
        if not looks_right and _LAYER_NAME.search(text):
            continue
        rows = rows[outermost(ranges.start[rows], ranges.end[rows])]
        start, end = ranges.start[rows], ranges.end[rows]
        during = launches[np.searchsorted(launches, start[0]) : np.searchsorted(launches, end[-1])]
        inside = int(Intervals(start, end).contains(during).sum())
        coverage = inside / max(len(during), 1)
        if len(rows) == 1 and inside < 0.5 * len(launches) and "#" not in text:
            continue  # a lone `optimizer step` covers itself, not a step
        # Of families that hold about as much, prefer repeats to a loop around them, then the outer.
        merit = (len(rows) > 1, round(10 * inside / len(launches)), int((end - start).sum()), text)
        if (names_step(text) or serves) and coverage >= _NAMED_COVERAGE:
            named.append((merit, rows))
        elif len(rows) >= 3 and coverage >= _UNNAMED_COVERAGE and inside >= 0.5 * len(launches):
            unnamed.append((merit, rows))

    def best(found: list[tuple[tuple[bool, int, int, str], Array]]) -> HostSteps | None:
        if not found:
            return None
        return on_one_thread(events, ranges[max(found, key=lambda f: f[0])[1]], "ranges")

    return best(named), best(unnamed)


def families(events: Events, ranges: HostRanges) -> list[tuple[str, Array]]:
    """The rows of each thread's ranges whose names differ only in numbers, a mode and shapes."""
    used, inverse = np.unique(ranges.name, return_inverse=True)
    texts, family = np.unique(
        np.array([_family_name(events.strings[n]) for n in used.tolist()], object),
        return_inverse=True,
    )
    key = ranges.thread.astype(np.int64) * len(texts) + family[inverse]
    order = np.argsort(key, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
    return [(texts[key[rows[0]] % len(texts)], rows) for rows in groups if len(rows)]


def _family_name(name: str) -> str:
    text = without_numbers(name[:500])
    if (mode := SERVER_MODE.search(text)) and not _LAYER_NAME.search(text):
        return text[: mode.start()] + (_MODE if "#" in text else "mode")
    return _SHAPES.sub("", text) or text


def ranges_of(events: Events, launcher: Launcher) -> HostRanges:
    own = np.array([thread.process == launcher.process for thread in events.threads], bool)
    ranges = events.ranges
    keep = own[ranges.thread] & (ranges.end > ranges.start)
    if (stop := _end_of_capture(events, launcher)) is not None:
        keep &= ranges.start < stop
    return ranges[keep]


def _end_of_capture(events: Events, launcher: Launcher) -> int | None:
    """When the program stopped the profiler. A capture that ran on holds steps it did not want."""
    if not events.capture.ranged or launcher.main is None:
        return None
    calls = events.calls.of(launcher.main)
    rows = np.flatnonzero(events.names_where(PROFILER_CALL.match)[calls.name])
    names = [events.strings[name] for name in calls.name[rows[-2:]].tolist()]
    paired = len(names) == 2 and "Start" in names[0] and "Stop" in names[1]
    return int(calls.start[rows[-1]]) if paired else None


def on_one_thread(
    events: Events, ranges: HostRanges, source: Literal["hook", "ranges"]
) -> HostSteps | None:
    if not len(ranges):
        return None
    thread = int(np.bincount(ranges.thread).argmax())
    ranges = ranges.of(thread)
    ranges = ranges[outermost(ranges.start, ranges.end)]
    names = [events.strings[name] for name in ranges.name.tolist()]
    return HostSteps(ranges.start, int(ranges.end[-1]), names, source, thread)
