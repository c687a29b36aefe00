"""Which steps to replay, together as slow as the whole trace, and their launches and waits."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.measure.launches import in_chunks, launch_times
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._base.arrays import Array
from nsysan._model.events import NONE, Events, OpKind, Table

MOST_OPERATIONS = 40_000
_MOST_STEPS = 400
_FEWEST_STEPS = 3
_MANY_RUNS, _ENOUGH_OPERATIONS = 4, 10_000
_CLOSE_ENOUGH = 0.005
SLOW_CALL_NS = 20_000


@dataclass(frozen=True)
class Excerpt:
    """From just after one step's last kernel launch to another's, so it holds whole periods."""

    before: int  # rows of `Events.ops`
    last: int
    steps: int
    weight: float


def choose_excerpts(events: Events, series: StepSeries, period: int | None) -> list[Excerpt]:
    """One run, or two to be mixed where stalls are too rare for any one run to be typical."""
    closing = _last_kernels(events, series)
    lengths = np.diff(events.ops.end[closing])
    if not len(lengths) or lengths.sum() <= 0:
        return []
    first, last = series.span
    starts = events.ops.start
    per_step = np.count_nonzero((starts >= first) & (starts < last)) / len(series)
    count = int(np.clip(MOST_OPERATIONS // max(per_step, 1), _FEWEST_STEPS, _MOST_STEPS))
    if len(lengths) > _MANY_RUNS * count:  # among so many, a shorter run is typical too
        count = min(
            count, max(int(_ENOUGH_OPERATIONS / max(per_step, 1)), period or 0, _FEWEST_STEPS)
        )
    count, whole = min(count, len(lengths)), len(lengths)
    if period:
        count, whole = (n - n % period or n for n in (count, whole))
    target = lengths[:whole].mean()
    running = np.append(0, np.cumsum(lengths))
    excess = (running[count:] - running[:-count]) / count / target - 1

    def run(at: int, weight: float) -> Excerpt:
        return Excerpt(int(closing[at]), int(closing[at + count]), count, weight)

    # Steps that launch nothing make a run of no length.
    if not len(runs := np.flatnonzero(running[count:] > running[:-count])):
        return []
    best = int(runs[np.abs(excess[runs]).argmin()])
    slower, faster = runs[excess[runs] > 0], runs[excess[runs] < 0]
    if abs(excess[best]) <= _CLOSE_ENOUGH or not len(slower) or not len(faster):
        return [run(best, 1.0)]
    # The middle one of the slow runs, since the nearest would hold only the edge of a stall.
    slow, fast = (
        int(s[np.argsort(excess[s], kind="stable")[len(s) // 2]]) for s in (slower, faster)
    )
    share = float(-excess[fast] / (excess[slow] - excess[fast]))
    return [run(fast, 1 - share), run(slow, share)]


def _last_kernels(events: Events, series: StepSeries) -> Array:
    """The last kernel launched by the end of each step, from the first step that has one."""
    launched = np.full(len(events.calls), NONE, np.int32)
    first = 0
    for ops in in_chunks(events.ops):
        own = np.flatnonzero((ops.kind <= OpKind.GRAPH) & (ops.call >= 0))
        launched[ops.call[own]] = own + first
        first += len(ops)
    latest = np.full(len(series), NONE, np.int64)
    when = np.full(len(series), np.iinfo(np.int64).min)
    for thread in chain_threads(events, series):
        own_calls = events.calls.rows_of(thread)
        is_launch = launched[own_calls] >= 0
        times = events.calls.start[own_calls][is_launch]
        if not len(times):
            continue
        at = np.searchsorted(times, series.host_edges[1:]) - 1
        later = (at >= 0) & (times[at] > when)
        latest[later], when[later] = launched[own_calls][is_launch][at[later]], times[at[later]]
    return latest[latest >= 0]


def chain_threads(events: Events, series: StepSeries) -> list[int]:
    """The loop's thread and autograd's take turns, so they make one chain."""
    launcher = series.launcher
    return [t for t in launcher.threads if t == launcher.main or events.threads[t].autograd]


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
    # On a clock that is off, the kernel before the run ends before its own launch.
    since = min(opens - SLOW_CALL_NS, int(ops.end[excerpt.before]) - 1)
    op = _operations(events, series, since, closes)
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


def _operations(events: Events, series: StepSeries, since: int, closes: int) -> Array:
    parts, first = [], 0
    for ops in in_chunks(events.ops):
        wanted = ops.end > since
        if wanted.any():
            wanted &= series.launcher.streams[ops.stream] & (launch_times(events, ops) <= closes)
        parts.append(np.flatnonzero(wanted) + first)
        first += len(ops)
    return np.concatenate(parts)


def _calls_between(events: Events, thread: int, opens: int, closes: int) -> Array:
    rows = events.calls.rows_of(thread)
    first, last = np.searchsorted(events.calls.start[rows], [opens, closes], "right")
    return np.arange(rows.start + first, rows.start + last)
