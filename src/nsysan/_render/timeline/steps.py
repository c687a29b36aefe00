"""The typical step, the worst, and a bar for each."""

import numpy as np

from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, union
from nsysan._model.events import Events
from nsysan._render.timeline.downsample import Names, touching
from nsysan._render.timeline.model import RANGE, Cover, Extent, Lane, Marks, StepBars

BARS = 200
_NEAR = 0.03


def typical_step(series: StepSeries, events: Events) -> Extent:
    """The nearest to the median length of those that copy about the usual amount.

    Hidden copies run ahead of their steps, so the last steps of a capture may have none.
    """
    lengths = np.diff(series.edges)
    median = np.quantile(lengths[lengths > 0], 0.5, method="lower")
    near = np.flatnonzero(abs(lengths - median) <= _NEAR * median)
    copies = events.ops[events.copies.op]
    copying = np.diff(union(copies.start, copies.end).before(series.edges))
    unusual = abs(copying[near] - copying.mean()) > 0.5 * copying.mean()
    return _step(series, int(near[np.lexsort([abs(lengths[near] - median), unusual])[0]]))


def worst_step(series: StepSeries) -> Extent:
    return _step(series, int(np.argmax(np.diff(series.edges))))


def _step(series: StepSeries, index: int) -> Extent:
    return Extent(series.names[index], int(series.edges[index]), int(series.edges[index + 1]))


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
