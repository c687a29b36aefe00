"""The last step of every reader: check, sort, and tie GPU work to its launches."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import compress, pairwise

import numpy as np

from nsysan._base.arrays import CHUNK, Array, by_chunks, gather, is_sorted
from nsysan._base.errors import NsysanError
from nsysan._formats.gpu_times import check_gpu_times
from nsysan._formats.limits import MAX_SPAN_NS
from nsysan._model.events import BEFORE_CAPTURE, NONE, Events, OpKind, Ops, Spans, Table
from nsysan._model.kernel_names import is_collective


@dataclass
class Draft:
    """Events in any order.

    `ops.call` and the call columns of `stream_waits` still hold correlation ids (NONE if absent),
    `copies.op` and `load_grids` follow the present order of `ops`, and NCCL kernels are KERNEL.
    """

    events: Events
    correlation: Array  # of each row of `calls`


def assemble(draft: Draft) -> Events:
    """Consumes the draft: columns are reordered one at a time, to keep the peak of memory low."""
    events = draft.events
    _drop_strays(events)
    _check_times(events)
    for spans in events.host_tables().values():
        if spans is not events.calls:
            _sort_spans(spans, events)
    with ThreadPoolExecutor(1) as pool:
        sorting = pool.submit(_sort_ops, events)
        if (order := _sort_spans(events.calls, events)) is not None:
            draft.correlation = gather(draft.correlation, order)
        del order
        sorting.result()
    link(events, draft.correlation)
    draft.correlation = np.zeros(0, np.int64)
    check_gpu_times(events)
    ops, collective = events.ops, np.zeros(len(events.strings), bool)
    collective[ops.name] = True  # Most names are not of GPU work, and the test is slow.
    collective[collective] = [*map(is_collective, compress(events.strings, collective))]
    if collective.any():
        ops.kind[collective[ops.name] & (ops.kind == OpKind.KERNEL)] = OpKind.COLLECTIVE
    return events


def _drop_strays(events: Events) -> None:
    """A wild clock value in a range or an OS call costs that event, not the trace."""
    dropped = 0
    for name, spans in events.host_tables().items():
        if spans is events.calls:
            continue
        stray = (spans.start < -MAX_SPAN_NS) | (np.maximum(spans.start, spans.end) > MAX_SPAN_NS)
        if stray.any():
            dropped += int(stray.sum())
            setattr(events, name, spans[~stray])
    if dropped:
        events.note(
            "damaged_events", f"Ranges and OS calls with impossible times are left out ({dropped})."
        )


def _check_times(events: Events) -> None:
    tables: list[Ops | Spans] = [events.ops, *events.host_tables().values()]
    backwards = 0
    for table in tables:
        if not len(table):
            continue
        if (
            table.start.min() < -MAX_SPAN_NS
            or max(table.start.max(), table.end.max()) > MAX_SPAN_NS
        ):
            raise NsysanError(
                "The trace is damaged: its times span more than 26 days. Record or export it again."
            )
        if (wrong := table.end < table.start).any():
            backwards += int(wrong.sum())
            table.end[wrong] = table.start[wrong]
    if backwards:
        events.note(
            "damaged_events",
            f"{backwards} events end before they start and are taken to have no length.",
        )


def _sort_spans(spans: Spans, events: Events) -> Array | None:
    order = _order(
        spans.thread,
        spans.start,
        lambda rows: [_text_rank(events, spans.name[rows]), -spans.end[rows]],
    )
    _reorder(spans, order)
    return order


def _sort_ops(events: Events) -> None:
    ops = events.ops
    device = np.array([s.device for s in events.streams], np.int32)
    device = gather(device.astype(np.min_scalar_type(len(events.devices))), ops.stream)
    order = _order(device, ops.start, lambda r: [ops.stream[r], ops.end[r], ops.call[r]])
    if order is not None:
        _reorder(ops, order)
        moved_to = np.empty(len(order), np.int32)
        moved_to[order] = np.arange(len(order), dtype=np.int32)
        events.copies.op = moved_to[events.copies.op]
        if (load := events.load_grids) is not None:
            events.load_grids = lambda: load()[order]
    _reorder(events.copies, np.argsort(events.copies.op, kind="stable"))


def _text_rank(events: Events, names: Array) -> Array:
    known, inverse = np.unique(names, return_inverse=True)
    texts = [events.strings[name] for name in known.tolist()]
    return np.argsort(sorted(range(len(texts)), key=texts.__getitem__))[inverse]


def _order(group: Array, start: Array, ties: Callable[[Array], list[Array]]) -> Array | None:
    """Sort by group, start and then `ties` (last key first), so that file order cannot matter."""
    order = None
    if len(group) < 2:
        return None
    most = int(group.max())
    group = group.astype(np.min_scalar_type(most), copy=False)  # for a radix sort
    if not is_sorted(group):
        order = np.argsort(group, kind="stable")
    ends = np.searchsorted(group, np.arange(most + 1, dtype=group.dtype), "right", order)
    order = None if order is None else order.astype(np.int32)
    for first, last in pairwise([0, *np.unique(ends).tolist()]):
        times = start[first:last] if order is None else gather(start, order[first:last])
        if (times[1:] > times[:-1]).all():
            continue
        if order is None:
            order = np.arange(len(group), dtype=np.int32)
        rows = order[first:last]
        by_time = np.argsort(times, kind="stable")
        rows[:] = rows[by_time]
        times = times[by_time]
        if (same := times[1:] == times[:-1]).any():
            tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
            rows[tied] = rows[tied][np.lexsort([*ties(rows[tied]), times[tied]])]
    return order


def _reorder(table: Table, order: Array | None) -> None:
    if order is not None:
        for column in fields(table):
            setattr(table, column.name, gather(getattr(table, column.name), order))


def link(events: Events, correlation: Array) -> None:
    """Correlation ids are per process, so each process gets its own lookup."""
    ops, waits = events.ops, events.stream_waits
    process_of_stream = np.array([s.process for s in events.streams], np.int32)
    active = np.unique(process_of_stream).tolist()
    launches = np.full(len(ops), NONE, np.int32)
    for process in active:
        calls = _Calls(correlation, [events.calls.rows_of(t) for t in events.threads_of(process)])
        own = process_of_stream == process
        mine = slice(None) if len(active) == 1 else own[ops.stream]
        launches[mine] = calls.find(ops.call[mine])
        for column in (waits.call, waits.record_call):
            column[own[waits.stream]] = calls.find(column[own[waits.stream]])
    ops.call = launches
    waits = waits[(waits.call >= 0) & (waits.record_call >= 0)]
    events.stream_waits = waits[np.argsort(waits.call, kind="stable")]


class _Calls:
    """Ids rise with time on each thread, so a chunk of operations needs only a slice of each."""

    def __init__(self, correlation: Array, threads: list[slice]) -> None:
        self._threads: list[tuple[Array, Array]] = []
        for own in threads:
            ids, rows = correlation[own], np.arange(own.start, own.stop, dtype=np.int32)
            if not is_sorted(ids):
                by_id = np.argsort(ids, kind="stable")
                ids, rows = ids[by_id], rows[by_id]
            if (known := int(np.searchsorted(ids, 1))) < len(ids):
                self._threads.append((ids[known:], rows[known:]))

    def find(self, wanted: Array) -> Array:
        found = np.full(len(wanted), NONE, np.int32)
        if not self._threads:
            return found
        earliest = min(int(ids[0]) for ids, _ in self._threads)

        def find_part(part: slice) -> None:
            ids, rows = wanted[part], found[part]
            rows[ids > 0] = BEFORE_CAPTURE
            if (recorded := ids >= earliest).any():
                rows[recorded] = self._rows(ids[recorded])

        by_chunks(len(wanted), find_part)
        return found

    def _rows(self, wanted: Array) -> Array:
        """Of nested calls with one id the outer is first, and wins."""
        low, high = int(wanted.min()), int(wanted.max())
        near = []
        for ids, rows in self._threads:
            part = slice(np.searchsorted(ids, low), np.searchsorted(ids, high, "right"))
            near.append((ids[part], rows[part]))
        if high - low < 32 * CHUNK:
            table = np.full(high - low + 1, NONE, np.int32)
            for ids, rows in reversed(near):
                table[ids[::-1] - low] = rows[::-1]
            return np.asarray(table[wanted - low])
        ids, rows = (np.concatenate(column) for column in zip(*near, strict=True))
        if not len(ids):
            return np.full(len(wanted), NONE)
        by_id = np.argsort(ids, kind="stable")
        at = by_id[np.minimum(np.searchsorted(ids[by_id], wanted), len(ids) - 1)]
        return np.where(ids[at] == wanted, rows[at], NONE)
