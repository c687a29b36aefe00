"""Steps on the GPU's clock."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nsysan._analysis.measure.launches import Launcher, in_chunks, lacks_launches, launch_times
from nsysan._analysis.measure.start_up import set_up_calls
from nsysan._analysis.measure.steps import layers, marked
from nsysan._analysis.measure.steps.marked import HostSteps
from nsysan._analysis.measure.steps.unmarked import by_kernels
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST
from nsysan._model.events import Events
from nsysan._model.options import Options
from nsysan._model.thresholds import WARM_UP_RATIO

_NUMBERED_STEP = re.compile(r"(step|batch|iter|iteration|it)[\W_]*\d+$", re.IGNORECASE)
_COLD_RATIO, _LOADING = 10, 0.005  # of the usual step; of the time in such slow ones
_SETTING_UP = 0.25  # of the time by which steps are slow
_SAME_COUNT = 0.34  # three steps may show only two whole periods of kernels


@dataclass(frozen=True)
class StepSeries:
    """The steps of one process. Step i runs from `edges[i]` to `edges[i + 1]`."""

    launcher: Launcher
    edges: Array
    host_edges: Array  # the same on the host, which runs ahead
    names: list[str]
    source: Literal["hook", "ranges", "kernels"]
    thread: int | None
    sure: bool  # else they may be layers
    left_out: int = 0
    without_calls: int = 0  # left out too, as their launches were not recorded

    def __len__(self) -> int:
        return len(self.names)

    @property
    def span(self) -> tuple[int, int]:
        return int(self.edges[0]), int(self.edges[-1])

    @property
    def rate(self) -> float:
        return len(self) * 1e9 / int(self.edges[-1] - self.edges[0])

    def between(self, first: int, last: int) -> "StepSeries":
        """Steps `first` up to, but not including, `last`."""
        kept = slice(first, last + 1)
        return replace(
            self,
            edges=self.edges[kept],
            host_edges=self.host_edges[kept],
            names=self.names[first:last],
        )

    def inside(self, start: int, end: int) -> "StepSeries | None":
        first = int(np.searchsorted(self.edges, start, "left"))
        last = int(np.searchsorted(self.edges, end, "right")) - 1
        if last <= first or self.edges[last] == self.edges[first]:
            return None
        return self.between(first, last)


def find_steps(events: Events, launcher: Launcher, options: Options) -> StepSeries | None:
    found = _host_steps(events, launcher, options)
    if found is None:
        return None
    if found.source != "kernels" and lacks_launches(events, launcher):
        # The host runs ahead, and nothing says how far. The kernels keep the GPU's own pace.
        seen = by_kernels(events, launcher)
        if seen and abs(len(seen.steps.names) / len(found.names) - 1) <= _SAME_COUNT:
            found = replace(seen.steps, sure=True)
    host_edges = np.append(found.start, found.end)
    done = np.full(len(host_edges) + 1, EARLIEST)
    for ops in in_chunks(events.ops, launcher):
        np.maximum.at(
            done, np.searchsorted(host_edges, launch_times(events, ops), "right"), ops.end
        )
    edges = np.maximum(host_edges, np.maximum.accumulate(done)[:-1])
    if edges[-1] <= edges[0]:
        return None
    series = StepSeries(
        launcher, edges, host_edges, found.names, found.source, found.thread, found.sure
    )
    if found.source != "kernels":
        series = _with_launches(events, series)
    warm = _without_warm_up(series)
    # Someone chose a capture range, so a slow first step counts, unless the program is cold.
    chosen = events.capture.ranged and warm.left_out and not _is_cold(events, series, warm)
    return series if chosen else warm


def _with_launches(events: Events, series: StepSeries) -> StepSeries:
    """Where the record of calls begins late or ends early, ranges show the host's pace alone."""
    calls = events.ops.call
    if not (calls < 0).any():
        return series
    own = calls[series.launcher.streams[events.ops.stream]]
    if not len(times := events.calls.start[own[own >= 0]]):
        return series
    first = int(np.searchsorted(series.host_edges[1:], times.min(), "right"))
    last = int(np.searchsorted(series.host_edges[:-1], times.max(), "right"))
    blind = len(series) - (last - first)
    # Steps that launch nothing, as an idle server's, leave no work without a launch.
    if (
        not blind
        or last <= first
        or len(own) - len(times) < blind * len(times) / (last - first) / 2
    ):
        return series
    if last - first > (first > 0) + (last < len(series)):  # the steps beside them are in part so
        first, last = first + (first > 0), last - (last < len(series))
    if series.edges[last] == series.edges[first]:
        return series
    return replace(series.between(first, last), without_calls=len(series) - (last - first))


def _host_steps(events: Events, launcher: Launcher, options: Options) -> HostSteps | None:
    ranges = marked.ranges_of(events, launcher)
    if pattern := options.step_pattern:
        return marked.by_pattern(events, ranges, pattern)
    if hooked := marked.by_hook(events, ranges):
        return hooked
    named, unnamed = marked.by_repetition(events, launcher, ranges)
    if named and (len(named.names) > 1 or _NUMBERED_STEP.search(named.names[0])):
        return named
    periodic = layers.repeated_steps(events, launcher, ranges)
    # Ranges with other names may be layers or epochs, so the kernels must bear them out.
    if unnamed and (
        not periodic or abs(len(unnamed.names) / len(periodic.names) - 1) <= _SAME_COUNT
    ):
        return unnamed
    return periodic or named


def _is_cold(events: Events, series: StepSeries, warm: StepSeries) -> bool:
    """Whether setting up explains why the steps before the `warm` ones are slow."""
    start, end, usual = series.span[0], warm.span[0], np.median(np.diff(warm.edges))
    loads, allocations = (each.clip(start, end).total for each in set_up_calls(events, start, end))
    if series.edges[1] - start > _COLD_RATIO * usual and loads >= _LOADING * (end - start):
        return True  # most of a library's set-up makes no CUDA call
    return bool(loads + allocations >= _SETTING_UP * (end - start - warm.left_out * usual))


def _without_warm_up(series: StepSeries) -> StepSeries:
    lengths = np.diff(series.edges)
    # The lower median, so that a slow first step of two is seen as slow.
    usual = np.sort(lengths)[(len(lengths) - 1) // 2]
    first = int(np.argmax(lengths <= WARM_UP_RATIO * usual)) if usual else 0
    return replace(series.between(first, len(series)), left_out=first)
