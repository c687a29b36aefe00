"""From the record of a run to its chain: keep what took time by itself, strip every wait."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.loader import Loader
from nsysan._analysis.measure.kernel_work import find_work
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._analysis.replay.chain import Chain, Mode, Rows, Spent
from nsysan._analysis.replay.classify import find_row_kinds, split_host_time
from nsysan._analysis.replay.excerpts import SLOW_CALL_NS, Calls, Excerpt, record
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, Intervals
from nsysan._model.events import NONE, Events, Memory
from nsysan._model.gpus import find_tensor_cores
from nsysan._model.names import EVENT_SYNC_CALL
from nsysan._model.thresholds import CLOCK_SLACK_NS, QUEUED_GAP_NS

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

    work, precision = np.zeros((2, len(calls)), np.int8)
    work[launches], precision[launches] = find_work(events, events.ops[calls.op[launches]])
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
        work=work,
        precision=precision,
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
        tensor_cores=find_tensor_cores(events.devices[series.launcher.device], events.strings),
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


@dataclass(frozen=True)
class Dependencies:
    waits: Array  # pairs of rows: one that waits, and the operation it waits for
    explicit: Array  # those of them that neither stream order nor `drained` implies
    drained: Array  # pairs: a sync, and a stream

    def ready(self, calls: Calls, before: int | None = None) -> Array:
        """When all that each row waits for was done, counting only the rows `before`."""
        row, target = self.waits[self.waits[:, 1] < (len(calls) if before is None else before)].T
        times = np.full(len(calls), EARLIEST)
        np.maximum.at(times, row, calls.end[target])
        return times


def find_dependencies(attribution: Attribution, calls: Calls, waiting: Array) -> Dependencies:
    events = attribution.events
    streams = np.unique(calls.stream[calls.stream >= 0]).tolist()
    rows_on = {stream: np.flatnonzero(calls.stream == stream) for stream in streams}
    in_order = _pairs([(rows[1:], rows[:-1]) for rows in rows_on.values()])
    syncs = np.flatnonzero(waiting)
    on_event = events.names_where(EVENT_SYNC_CALL.match)
    on_event = on_event[events.calls.name[calls.call[syncs]]]
    draining = _drained(calls, syncs[~on_event], rows_on)
    seen = np.concatenate(
        [_stream_waits(events, calls, rows_on), _just_ended(calls, syncs[on_event], calls.finish)]
    )

    # Some traces do not record event waits. They show in a start that follows another's end.
    known = Dependencies(np.concatenate([in_order, seen]), seen, seen[:0]).ready(calls)
    due = np.maximum(known, calls.finish)
    late = np.flatnonzero((calls.op >= 0) & (calls.start - due > QUEUED_GAP_NS))
    inferred = _just_ended(calls, late, calls.start)
    inferred = inferred[calls.start[inferred[:, 0]] - calls.end[inferred[:, 1]] < QUEUED_GAP_NS]
    explicit = np.concatenate([seen, inferred])
    drained = np.stack([draining[:, 0], calls.stream[draining[:, 1]]], axis=1)
    return Dependencies(np.concatenate([in_order, draining, explicit]), explicit, drained)


def _drained(calls: Calls, syncs: Array, rows_on: dict[int, Array]) -> Array:
    """A sync drained the streams that were empty on its return; after a copy, only the copy's."""
    copies = np.flatnonzero((calls.drain >= 0) & (calls.op >= 0))
    stream_of = dict(zip(calls.drain[copies].tolist(), calls.stream[copies].tolist(), strict=True))
    only = np.array([stream_of.get(drain, NONE) for drain in calls.drain[syncs].tolist()])
    found = []
    for stream, rows in rows_on.items():
        last = np.searchsorted(rows, syncs) - 1
        done = (last >= 0) & (calls.end[rows[last]] <= calls.finish[syncs] + CLOCK_SLACK_NS)
        done = np.where(only == NONE, done, (last >= 0) & (only == stream))
        found.append((syncs[done], rows[last[done]]))
    return _pairs(found)


def _stream_waits(events: Events, calls: Calls, rows_on: dict[int, Array]) -> Array:
    waits = events.stream_waits
    waits = waits[(waits.call >= 0) & (waits.record_call >= 0)]
    waits = waits[
        np.isin(waits.stream, list(rows_on)) & np.isin(waits.record_stream, list(rows_on))
    ]
    found = []
    for stream, other in np.unique(
        np.stack([waits.stream, waits.record_stream]), axis=1
    ).T.tolist():
        own = waits[(waits.stream == stream) & (waits.record_stream == other)]
        rows, theirs = rows_on[stream], rows_on[other]
        following = np.searchsorted(calls.begin[rows], events.calls.start[own.call])
        recorded = np.searchsorted(calls.begin[theirs], events.calls.start[own.record_call]) - 1
        keep = (following < len(rows)) & (recorded >= 0)
        found.append((rows[following[keep]], theirs[recorded[keep]]))
    pairs = _pairs(found)
    return pairs[pairs[:, 1] < pairs[:, 0]]


def _just_ended(calls: Calls, rows: Array, times: Array) -> Array:
    """Pair each row with the earlier-launched operation that ended last before its time."""
    ops = np.flatnonzero(calls.op >= 0)
    ops = ops[np.argsort(calls.end[ops], kind="stable")]
    at = np.searchsorted(calls.end[ops], times[rows], "right") - 1
    keep = (at >= 0) & (ops[at] < rows)
    return _pairs([(rows[keep], ops[at[keep]])])


def _pairs(parts: list[tuple[Array, Array]]) -> Array:
    stacked = [np.stack(part, axis=1) for part in parts]
    return np.concatenate([np.zeros((0, 2), np.int64), *stacked])
