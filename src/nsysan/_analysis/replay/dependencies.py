"""What each operation and each sync waited for."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.replay.record import Calls
from nsysan._base.intervals import EARLIEST, Array
from nsysan._model.events import NONE, Events
from nsysan._model.names import EVENT_SYNC_CALL
from nsysan._model.thresholds import CLOCK_SLACK_NS, QUEUED_GAP_NS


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
