"""From the record of a run to its chain: keep what took time by itself, strip every wait."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.loader import Loader
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._analysis.replay.chain import Chain, Mode, Rows, Spent
from nsysan._analysis.replay.classify import find_row_kinds, split_host_time
from nsysan._analysis.replay.dependencies import find_dependencies
from nsysan._analysis.replay.record import SLOW_CALL_NS, Calls, record
from nsysan._analysis.replay.selection import Excerpt
from nsysan._base.intervals import Array, Intervals
from nsysan._model.events import NONE, Memory
from nsysan._model.thresholds import QUEUED_GAP_NS

_QUEUE_DEPTH = 1022
_SHALLOWEST_QUEUE = 500  # kernels with many arguments fill it sooner
_SPACING_NS = 1_500  # where the trace has no queued operation to measure
_LATENCY_NS = 2_000
_LONGEST_LATENCY_NS = 500_000  # more is a wait for something that the replay does not know


def build_chain(
    attribution: Attribution, series: StepSeries, loader: Loader | None, excerpt: Excerpt
) -> Chain:
    events, found = attribution.events, record(attribution, series, excerpt)
    calls, first = found.calls, found.first
    copy = np.searchsorted(events.copies.op, calls.op)
    copy = np.where(np.append(events.copies.op, NONE - 1)[copy] == calls.op, copy, NONE)
    launches, mode = calls.op >= 0, _modes(calls)
    depth, blocked = _queue(calls)
    anchor, returned = _host_times(calls, mode, blocked)
    needs = find_dependencies(attribution, calls, mode == Mode.WAITING)
    ready = needs.ready(calls)

    # One of the two delays was seen; the other is the usual, but never enough to bind here.
    behind, since = calls.start - ready, calls.start - anchor
    queued = ready > anchor
    plain = launches & (mode == Mode.FREE_RUNNING)
    usual_spacing = _usual(behind[plain & queued], _SPACING_NS)
    usual_latency = _usual(since[plain & ~queued], _LATENCY_NS)
    spacing = np.minimum(behind, np.where(queued, QUEUED_GAP_NS, usual_spacing))
    latency = np.minimum(since, np.where(queued, usual_latency, _LONGEST_LATENCY_NS))
    held = mode == Mode.HELD
    spacing[held] = latency[held] = np.minimum(behind, since)[held]
    waited_until = np.where(held, calls.end, np.maximum(ready, anchor))

    origin = int(returned[first - 1])
    rows = Rows(
        host=np.zeros((len(calls), len(Spent))),
        mode=mode,
        kind=find_row_kinds(attribution, series.launcher, calls, copy),
        stream=calls.stream,
        duration=(calls.end - calls.start).astype(float),
        spacing=spacing * launches,
        latency=latency * launches,
        tail=np.where(mode == Mode.FREE_RUNNING, 0.0, returned - waited_until),
        bytes=np.append(events.copies.bytes, 0)[copy].clip(0).astype(float),
        pageable=np.append(events.copies.memory == Memory.PAGEABLE, False)[copy],
        floor=(needs.ready(calls, first) - origin).clip(0).astype(float),
    )[first:]
    spans = Intervals(returned[first - 1 : -1], anchor[first:])
    split_host_time(attribution, series.launcher, loader, rows, spans)
    row, target = needs.explicit[needs.explicit[:, 0] >= first].T
    opened, closed = (int(events.ops.end[op]) for op in (excerpt.before, excerpt.last))
    return Chain(
        rows,
        excerpt.steps,
        measured_ns=closed - opened,
        head_start_ns=opened - origin,
        queue_depth=depth,
        usual_spacing=usual_spacing,
        usual_latency=usual_latency,
        after=np.stack([row - first, row - target], axis=1),
        drained=needs.drained[needs.drained[:, 0] >= first] - [first, 0],
    )


def _modes(calls: Calls) -> Array:
    draining = (calls.drain >= 0) & ~calls.aside
    held = (
        (calls.op >= 0) & (calls.finish > calls.start) & (calls.finish - calls.begin > SLOW_CALL_NS)
    )
    held &= np.append(True, np.diff(calls.call) != 0)
    return np.select(
        [draining & (calls.op < 0), draining & held], [Mode.WAITING, Mode.HELD], Mode.FREE_RUNNING
    )


def _queue(calls: Calls) -> tuple[int, Array]:
    """The launch queue's depth, and the calls that waited for room in it."""
    launches = calls.op >= 0
    pending = np.cumsum(launches) - np.searchsorted(np.sort(calls.end[launches]), calls.begin)
    deepest = int(pending.max())
    blocked = (pending >= 0.9 * max(deepest, _SHALLOWEST_QUEUE)) & ~calls.aside
    blocked &= calls.finish - calls.begin >= SLOW_CALL_NS
    filled = blocked.sum() >= 0.01 * len(calls)
    return deepest if filled else max(deepest, _QUEUE_DEPTH), blocked & filled


def _host_times(calls: Calls, mode: Array, blocked: Array) -> tuple[Array, Array]:
    """When the host's own time ends at each row, and when it resumes."""
    length = calls.finish - calls.begin
    usual = int(_usual(length[(calls.op >= 0) & (length < SLOW_CALL_NS)], SLOW_CALL_NS))
    anchor = np.where(blocked, calls.begin + usual, calls.finish)
    anchor = np.where((mode != Mode.FREE_RUNNING) | calls.aside, calls.begin, anchor)
    returned = np.maximum.accumulate(np.where(calls.aside, calls.begin, calls.finish))
    return np.maximum(anchor, np.append(anchor[0], returned[:-1])), returned


def _usual(values: Array, otherwise: float) -> float:
    return max(0.0, float(np.median(values))) if len(values) >= 10 else otherwise
