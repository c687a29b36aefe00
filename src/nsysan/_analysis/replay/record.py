"""The launches and waits of a run of steps, as they were recorded."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.measure.launches import in_chunks, launch_times
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._analysis.replay.selection import Excerpt, chain_threads
from nsysan._base.intervals import Array
from nsysan._model.events import NONE, Events, Table

SLOW_CALL_NS = 20_000


@dataclass
class Calls(Table):
    """A row for each operation, and for each call that may have waited. In launch order."""

    begin: Array
    finish: Array
    call: Array
    op: Array  # this and what follows are NONE where nothing was launched
    stream: Array
    start: Array
    end: Array
    drain: Array  # NONE, or a row of `Attribution.drains`
    aside: Array  # on a thread that the loop does not wait for


@dataclass(frozen=True)
class Record:
    calls: Calls
    first: int  # earlier rows are work that was still queued when the run began


def record(attribution: Attribution, series: StepSeries, excerpt: Excerpt) -> Record:
    events, calls, ops = attribution.events, attribution.events.calls, attribution.events.ops
    opens, closes = (int(calls.start[ops.call[row]]) for row in (excerpt.before, excerpt.last))
    threads = chain_threads(events, series)
    op = _operations(events, series, opens, closes)
    drains = attribution.drains
    near = np.flatnonzero((drains.end > opens) & (drains.start <= closes))
    drain_of = {
        call: row
        for column in (drains.call, drains.copy_call, drains.sync_call)
        for call, row in zip(column[near].tolist(), near.tolist(), strict=True)
        if call != NONE
    }
    others = np.concatenate([_calls_between(events, thread, opens, closes) for thread in threads])
    notable = calls.end[others] - calls.start[others] >= SLOW_CALL_NS
    others = np.setdiff1d(others[notable | np.isin(others, list(drain_of))], ops.call[op])

    def both(launched: Array, other: Array | int = NONE) -> Array:
        return np.concatenate([launched, np.broadcast_to(other, len(others))]).astype(np.int64)

    call = both(ops.call[op], others)
    begin = both(launch_times(events, ops[op]), calls.start[others])
    known = call >= 0
    table = Calls(
        begin,
        finish=np.where(known, calls.end[call.clip(0)], begin),
        call=call,
        op=both(op),
        stream=both(ops.stream[op]),
        start=both(ops.start[op]),
        end=both(ops.end[op]),
        drain=np.array([drain_of.get(each, NONE) for each in call.tolist()], np.int64),
        aside=~(known & np.isin(calls.thread[call.clip(0)], threads)),
    )
    table = table[np.lexsort([table.op, table.start, table.begin])]
    return Record(table, int(np.searchsorted(table.begin, opens, "right")))


def _operations(events: Events, series: StepSeries, opens: int, closes: int) -> Array:
    parts, first = [], 0
    for ops in in_chunks(events.ops):
        wanted = ops.end > opens - SLOW_CALL_NS
        if wanted.any():
            wanted &= series.launcher.streams[ops.stream] & (launch_times(events, ops) <= closes)
        parts.append(np.flatnonzero(wanted) + first)
        first += len(ops)
    return np.concatenate(parts)


def _calls_between(events: Events, thread: int, opens: int, closes: int) -> Array:
    rows = events.calls.rows_of(thread)
    first, last = np.searchsorted(events.calls.start[rows], [opens, closes], "right")
    return np.arange(rows.start + first, rows.start + last)
