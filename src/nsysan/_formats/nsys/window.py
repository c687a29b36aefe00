"""Which part of an export to read, and whether it fits in memory. Both go by a sample of rows."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from nsysan._base import memory
from nsysan._base.arrays import Array
from nsysan._base.errors import NsysanError
from nsysan._formats.nsys.database import ROWID, Database
from nsysan._formats.nsys.export import CUPTI
from nsysan._formats.nsys.gpu import OP_TABLES
from nsysan._model.events import Table

# Operations read on each side of a window. What explains a gap lies a full queue before it at
# most, or is the next operation after it.
MARGIN_OPS = 100_000
_SAMPLED_ROWS = 2000
_FAR = 2**60
_TABLES = {
    **dict.fromkeys(OP_TABLES.values(), memory.PER_OP),
    CUPTI + "RUNTIME": memory.PER_CALL,
    "OSRT_API": memory.PER_SPAN,
    "NVTX_EVENTS": memory.PER_SPAN,
}

_Window = tuple[int, int]


@dataclass
class _Sample(Table):
    start: Array  # sorted
    ops: Array  # how many operations each row stands for,
    bytes: Array  # and how much memory

    def widen(self, start: int, end: int) -> _Window:
        times, running = self.start[self.ops > 0], np.cumsum(self.ops[self.ops > 0])
        if not len(times):
            return -_FAR, _FAR
        before, through = np.append(0, running)[np.searchsorted(times, [start, end])]
        first = np.searchsorted(running, before - MARGIN_OPS) - 1
        last = np.searchsorted(running, through + MARGIN_OPS) + 1
        return (
            int(times[first]) if first >= 0 else -_FAR,
            int(times[last]) if last < len(times) else _FAR,
        )

    def need(self, span: _Window) -> int:
        return memory.FIXED + int(self.bytes[slice(*np.searchsorted(self.start, span))].sum())


def row_count(db: Database) -> int:
    """At most so many events."""
    return sum(rows.stop - rows.start for _, rows in _tables(db))


def choose_part(db: Database, zero: int, window: _Window | None) -> _Window | None:
    """The window with its margins, or None for all. Raises if memory would not suffice."""
    most = sum((rows.stop - rows.start) * _TABLES[table.name] for table, rows in _tables(db))
    if window is None and memory.suffices(memory.FIXED + most):
        return None
    sample = _sample(db, zero)
    span = sample.widen(*window) if window else (-_FAR, _FAR)
    if not memory.suffices(need := sample.need(span)):
        raise NsysanError(f"{memory.shortage(db.path, need)} {_advice(sample, window or span)}")
    return None if span == (-_FAR, _FAR) else span


def _advice(sample: _Sample, window: _Window) -> str:
    """Suggest the middle of the window, halved until it fits with room to spare."""
    room = 0.7 * memory.available()
    times = sample.start[
        (sample.ops > 0) & (sample.start >= window[0]) & (sample.start < window[1])
    ]
    while len(times := times[len(times) // 4 : len(times) * 3 // 4]) > 1:
        start, end = int(times[0]) // 10**6, int(times[-1]) // 10**6 + 1
        if sample.need(sample.widen(start * 10**6, end * 10**6)) <= room:
            return f"Analyse a part of it, such as --window {start / 1000}s:{end / 1000}s."
    return "Even a short --window would not fit. Free some memory, or use a larger machine."


def _tables(db: Database) -> list[tuple[sa.TableClause, range]]:
    tables = (db.table(name, "start") for name in _TABLES)
    return [(table, db.row_span(table)) for table in tables if table is not None]


def _sample(db: Database, zero: int) -> _Sample:
    parts = []
    for table, rows in _tables(db):
        stride = (rows.stop - rows.start) // _SAMPLED_ROWS + 1
        ids = sa.bindparam("ids", list(rows[::stride]), sa.Integer, literal_execute=True)
        found = db.rows(sa.select(table.c.start).where(ROWID.in_(ids)))
        times = [t - zero for (t,) in found if isinstance(t, int) and abs(t - zero) < _FAR]
        # Row ids that someone spread out say nothing of the number of rows.
        each = np.full(len(times), stride if stride * len(times) < db.size // 8 else 1)
        ops = each * (table.name in OP_TABLES.values())
        parts.append(_Sample(np.array(times, np.int64), ops, each * _TABLES[table.name]))
    sample = _Sample.concatenate(parts)
    return sample[np.argsort(sample.start, kind="stable")]
