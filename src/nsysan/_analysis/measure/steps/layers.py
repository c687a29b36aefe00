"""Telling a model's layers from a loop's steps: the kernels of both repeat."""

import re
from collections import Counter

import numpy as np

from nsysan._analysis.measure.launches import Launcher, in_chunks, launch_times
from nsysan._analysis.measure.steps.marked import HostSteps, families, on_one_thread
from nsysan._analysis.measure.steps.unmarked import Repetition, by_kernels
from nsysan._base.intervals import Intervals, outermost
from nsysan._capture.hook.step_names import names_step
from nsysan._model.events import Events, HostRanges, OpKind, Role
from nsysan._model.names import LAYER_RANGE, LOOP_RANGE, PASS_RANGE

_MIN_LAYERS = 3
_MOST_LAYERS = 256
_ENCLOSED = 0.85
_TURNS_IN_A_RANGE = 1.5
_WORK_FOLLOWS = 0.8  # of the kernels' time
_LOOK_UP = re.compile("indexSelect|vectorized_gather|index_elementwise|[Ee]mbedding")


def repeated_steps(events: Events, launcher: Launcher, ranges: HostRanges) -> HostSteps | None:
    found = by_kernels(events, launcher)
    if found and not found.period.trains:
        most = _most_passes(events, ranges, found.steps)
        if most is not None and most < len(found.steps.names):
            found = by_kernels(events, launcher, most)
    if found is None or _is_start_up(events, launcher, found):
        return None
    return _unless_layers(events, ranges, found)


def _is_start_up(events: Events, launcher: Launcher, found: Repetition) -> bool:
    """A program repeats itself before its work too, as when it loads weights one by one."""
    if events.capture.ranged or found.period.trains:
        return False
    if not found.steps.sure and len(found.steps.names) < _MIN_LAYERS:
        return True
    whole = later = 0
    for ops in in_chunks(events.ops, launcher):
        length = (ops.end - ops.start) * (ops.kind <= OpKind.GRAPH)
        whole += int(length.sum())
        later += int(length[launch_times(events, ops) >= found.steps.end].sum())
    return later > _WORK_FOLLOWS * whole


def _follows_embedding(events: Events, steps: HostSteps) -> bool:
    """Each pass of a language model looks its tokens up. None of its layers does."""
    times = launch_times(events, events.ops[events.names_where(_LOOK_UP.search)[events.ops.name]])
    return bool(len(times)) and bool((times < steps.start[1]).all())


def _most_passes(events: Events, ranges: HostRanges, steps: HostSteps) -> int | None:
    """Each step goes through `blocks.7`, so there are no more steps than ranges of that name."""
    layers = ranges[events.names_where(LAYER_RANGE.search)[ranges.name]]
    if not len(layers):
        return None
    if np.mean((steps.start >= layers.start.min()) & (steps.start < layers.end.max())) < 0.5:
        return None  # they are of another phase, such as loading the weights
    names, counts = np.unique(layers.name, return_counts=True)
    by_layer: Counter[str] = Counter()  # not by name, which may hold a serial number too
    for name, count in zip(names.tolist(), counts.tolist(), strict=True):
        by_layer["".join(LAYER_RANGE.findall(events.strings[name]))] += count
    return max(by_layer.values()) + 1 if len(by_layer) >= _MIN_LAYERS else None


def _unless_layers(events: Events, ranges: HostRanges, found: Repetition) -> HostSteps | None:
    """The repetition's steps; or, if it is one of layers, the ranges around it or nothing."""
    period, steps = found.period, found.steps
    if period.trains:
        return steps
    if (around := _enclosing(events, ranges[ranges.role == Role.USER], steps)) is None:
        lone_pass = period.framed and not steps.sure
        lone_pass &= events.capture.ranged or _follows_embedding(events, steps)
        return None if lone_pass and len(steps.names) <= _MOST_LAYERS else steps
    name = around.names[0]
    if LOOP_RANGE.search(name) or len(steps.names) > _MOST_LAYERS * len(around.names):
        return steps
    return around if PASS_RANGE.search(name) or names_step(name) or not steps.sure else steps


def _enclosing(events: Events, ranges: HostRanges, steps: HostSteps) -> HostSteps | None:
    """The innermost family whose ranges each hold several of the steps."""
    middles = steps.start + np.diff(steps.start, append=steps.end) // 2
    found = []
    for _, rows in families(events, ranges):
        own = ranges[rows]
        own = own[outermost(own.start, own.end)]
        if len(own) * _TURNS_IN_A_RANGE > len(middles):
            continue
        if Intervals(own.start, own.end).contains(middles).mean() >= _ENCLOSED:
            found.append(own)
    if not found:
        return None
    return on_one_thread(events, min(found, key=lambda r: int((r.end - r.start).sum())), "ranges")
