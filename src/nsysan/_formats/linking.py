"""From correlation ids to rows of calls."""

import numpy as np

from nsysan._base.intervals import Array, is_sorted
from nsysan._model.events import BEFORE_CAPTURE, NONE, Events

_CHUNK = 2**17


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
        for first in range(0, len(wanted), _CHUNK):
            ids, rows = wanted[first : first + _CHUNK], found[first : first + _CHUNK]
            rows[ids > 0] = BEFORE_CAPTURE
            if (recorded := ids >= earliest).any():
                rows[recorded] = self._rows(ids[recorded])
        return found

    def _rows(self, wanted: Array) -> Array:
        """Of nested calls with one id the outer is first, and wins."""
        low, high = int(wanted.min()), int(wanted.max())
        near = []
        for ids, rows in self._threads:
            part = slice(np.searchsorted(ids, low), np.searchsorted(ids, high, "right"))
            near.append((ids[part], rows[part]))
        if high - low < 32 * _CHUNK:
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
