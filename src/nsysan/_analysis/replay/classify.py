"""What each row of a chain is part of, and what the host time before it went on."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.causes.loader import Loader
from nsysan._analysis.ledger.ownership import saving_states, work_threshold
from nsysan._analysis.measure.batches import batch_copies
from nsysan._analysis.measure.launches import Launcher
from nsysan._analysis.replay.chain import RowKind, Rows, Spent
from nsysan._analysis.replay.excerpts import Calls
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, subtract, sum_by, union
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Direction, OpKind
from nsysan._model.thresholds import BULK_BYTES, IO_SHARE, MIN_IO_NS, STALL_PER_COPY

_DRAIN_KINDS = {
    Drain.SYNC: RowKind.SYNC,
    Drain.UPLOAD: RowKind.UPLOAD,
    Drain.DOWNLOAD: RowKind.DOWNLOAD,
    Drain.FREE: RowKind.FREE,
}


def find_row_kinds(
    attribution: Attribution, launcher: Launcher, calls: Calls, copy: Array
) -> Array:
    """`copy` is each row's place in `Events.copies`, or NONE."""
    events = attribution.events
    op = np.where(calls.op >= 0, events.ops.kind[calls.op], NONE)
    direction = np.append(events.copies.direction, NONE)[copy]
    bulk = np.append(events.copies.bytes, 0)[copy] >= BULK_BYTES
    drain = np.append(attribution.drains.kind, NONE)[calls.drain]
    rules = {
        RowKind.KERNEL: op == OpKind.KERNEL,
        RowKind.GRAPH: op == OpKind.GRAPH,
        RowKind.DEVICE_COPY: (op == OpKind.MEMSET) | (direction == Direction.DEVICE_TO_DEVICE),
        RowKind.UPLOAD: direction == Direction.HOST_TO_DEVICE,
        RowKind.DOWNLOAD: (direction == Direction.DEVICE_TO_HOST) & bulk,
    }
    conditions = [*rules.values(), *(drain == each for each in _DRAIN_KINDS)]
    kind = np.select(conditions, [*rules, *_DRAIN_KINDS.values()], RowKind.OTHER)
    segment = segments(kind)
    fed = segment[np.isin(calls.op, batch_copies(events, launcher))]
    kind[(kind == RowKind.UPLOAD) & np.isin(segment, fed)] = RowKind.BATCH
    return kind


def segments(kind: Array) -> Array:
    """Number the rows from one kernel launch to the next, which ends its segment."""
    is_kernel = (kind == RowKind.KERNEL) | (kind == RowKind.GRAPH)
    return np.asarray(np.cumsum(is_kernel) - is_kernel)


def split_host_time(
    attribution: Attribution,
    launcher: Launcher,
    loader: Loader | None,
    rows: Rows,
    spans: Intervals,
) -> None:
    """Fill `rows.host` from the span before each row, and mark the rows that serve a save."""
    states = attribution.host.of(launcher.main)
    first, last = np.searchsorted(states.start, [spans.start[0], spans.end[-1]], "right")
    states = states[max(0, first - 1) : last + 1]
    edges = np.append(states.start[1:], max(spans.end[-1], states.start[-1]))
    loading = loader.busy.clip(int(spans.start[0]), int(spans.end[-1])) if loader else spans[:0]

    def time(mask: Array) -> Array:
        return subtract(union(states.start[mask], edges[mask]), loading).within(
            spans.start, spans.end
        )

    host, cause = rows.host, states.cause
    host[:, Spent.INPUT] = loading.within(spans.start, spans.end)
    host[:, Spent.ALLOC] = time(cause == Cause.CUDA_ALLOC)
    host[:, Spent.OTHER] = time((cause == Cause.CUDA_INIT) | (cause == Cause.PROFILER_OVERHEAD))
    rest = spans.end - spans.start - host.sum(axis=1)
    long = rest >= work_threshold(attribution.scope)
    host[:, Spent.DISPATCH] = np.where(long, attribution.scope.quick_ns / 2, rest)
    host[:, Spent.WORK] = rest - host[:, Spent.DISPATCH]

    segment = segments(rows.kind)
    size = int(segment[-1]) + 1
    filing = sum_by(
        segment, time((cause == Cause.FILE_IO) | saving_states(attribution, states)), size
    )
    busy = np.bincount(segment, rest + rows.duration * (rows.kind == RowKind.DOWNLOAD), size)
    io = ((filing >= MIN_IO_NS) & (filing >= IO_SHARE * busy))[segment]
    _move(host, Spent.IO, io * host[:, Spent.WORK])
    rows.kind[io & np.isin(rows.kind, (RowKind.DOWNLOAD, RowKind.SYNC))] = RowKind.SAVE

    bulk = rows.pageable & (rows.bytes >= BULK_BYTES) & (rows.kind != RowKind.SAVE)
    if bulk.any():
        # An ordinary buffer is freed without a trace: take a short stall right after its copy.
        copied = np.cumsum(rows.duration * bulk) - rows.duration * bulk
        copied -= copied[np.searchsorted(segment, segment)]
        brief = host[:, Spent.WORK] <= STALL_PER_COPY * copied
        _move(host, Spent.RELEASE, np.where(brief, rest, time(cause == Cause.MEMORY_UNMAP)))


def _move(host: Array, to: Spent, amount: Array) -> None:
    host[:, to] = np.minimum(amount, host[:, Spent.WORK])
    host[:, Spent.WORK] -= host[:, to]
