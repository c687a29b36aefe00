"""The typical step, the worst, and a bar for each."""

import numpy as np

from nsysan._analysis.steps.timing import StepSeries
from nsysan._analysis.timeline.model import RANGE, Cover, Lane, Marks, StepBars, Stretch
from nsysan._analysis.timeline.sieve import Names, touching
from nsysan._intervals import Array, Intervals

BARS = 200


def typical_step(series: StepSeries) -> Stretch:
    """The one of median length; of two, the shorter."""
    order = np.argsort(np.diff(series.edges), kind="stable")
    order = order[np.diff(series.edges)[order] > 0]
    return _step(series, int(order[(len(order) - 1) // 2]))


def worst_step(series: StepSeries) -> Stretch:
    return _step(series, int(np.argmax(np.diff(series.edges))))


def _step(series: StepSeries, index: int) -> Stretch:
    return Stretch(series.names[index], int(series.edges[index]), int(series.edges[index + 1]))


def bar_starts(series: StepSeries) -> Array:
    """The first step of each bar, and one past the last step."""
    return np.append(np.arange(0, len(series), -(-len(series) // BARS)), len(series))


def step_bars(series: StepSeries, cover: Cover) -> StepBars:
    starts = bar_starts(series)
    return StepBars(
        edges=series.edges[starts],
        counts=np.diff(starts),
        names=[series.names[first] for first in starts[:-1].tolist()],
        longest=np.maximum.reduceat(np.diff(series.edges), starts[:-1]),
        cover=cover,
    )


def step_lane(series: StepSeries, detail: Intervals, names: Names) -> Lane:
    start, end = series.edges[:-1], series.edges[1:]
    rows = touching(start, end, detail)
    name = np.array([names.of_text(series.names[row]) for row in rows.tolist()], np.int64)
    marks = Marks(start[rows], end[rows], name, np.full(len(rows), RANGE), np.zeros_like(rows))
    return Lane("steps", "Steps", marks)
