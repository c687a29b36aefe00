"""Kernels, graph replays, copies and memsets."""

from collections.abc import Callable

import numpy as np
import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._formats.limits import MAX_BLOCKS, MAX_COPY_BYTES
from nsysan._formats.nsys.database import Column, Expression, optional
from nsysan._formats.nsys.export import CUPTI, ID_MASK, Export, stream_key
from nsysan._formats.nsys.plain import NULL
from nsysan._model.events import Copies, Direction, Memory, OpKind, Ops, StreamWaits

OP_TABLES = {
    OpKind.KERNEL: CUPTI + "KERNEL",
    OpKind.GRAPH: CUPTI + "GRAPH_TRACE",
    OpKind.MEMCPY: CUPTI + "MEMCPY",
    OpKind.MEMSET: CUPTI + "MEMSET",
}
_REQUIRED = ("start", "end", "deviceId", "streamId")
_LABELS = {OpKind.GRAPH: "graph replay", OpKind.MEMCPY: "memcpy", OpKind.MEMSET: "memset"}
_COPY_KINDS = {
    Direction.HOST_TO_DEVICE: (1, 3, 11),
    Direction.DEVICE_TO_HOST: (2, 4, 12),
    Direction.DEVICE_TO_DEVICE: (5, 6, 7, 8),
    Direction.HOST_TO_HOST: (9,),
    Direction.PEER: (10, 13),
}
_UNIFIED_COPY_KINDS = (11, 12, 13)
_MEMORY_KINDS = {
    Memory.PAGEABLE: (0,),
    Memory.PINNED: (1,),
    Memory.DEVICE: (2, 3, 5),
    Memory.MANAGED: (4, 6),
}
_NEEDED = ("deviceId", "streamId", "correlationId", "globalPid")
_STREAM_WAITS_FOR_EVENT = 2


def read_ops(export: Export) -> tuple[Ops, Copies]:
    """Kernels come first. They are read last, into columns with room for the rest."""
    others, copies = [], Copies.empty()
    for kind in (OpKind.MEMCPY, OpKind.MEMSET, OpKind.GRAPH):
        required = (*_REQUIRED, "bytes") if kind == OpKind.MEMCPY else _REQUIRED
        if (table := export.db.event_table(OP_TABLES[kind], *required)) is None:
            continue
        extra = _copy_columns(table) if kind == OpKind.MEMCPY else {}
        read = export.db.columns(table, _op_columns(export, table) | extra, export.in_span(table))
        size = len(read["start"])
        read["kind"] = np.full(size, kind, np.int8)
        read["name"] = export.names.encode(np.full(size, export.literal(_LABELS[kind])))
        others.append(_ops(read))
        if extra:
            if ((read["bytes"] < 0) | (read["bytes"] > MAX_COPY_BYTES)).any():
                raise export.db.damaged("a copy has an impossible size")
            copies = _copies(read)
    rest = Ops.concatenate(others)
    if (table := export.db.event_table(OP_TABLES[OpKind.KERNEL], *_REQUIRED)) is None:
        return rest, copies
    name = sa.func.coalesce(*(table.c.get(c, sa.null()) for c in ("demangledName", "shortName")))
    wanted = _op_columns(export, table) | {"name": (name, export.names)}
    read = export.db.columns(table, wanted, export.in_span(table), spare=len(rest))
    read["kind"] = np.full(len(read["start"]), OpKind.KERNEL, np.int8)
    kernels = len(read["start"]) - len(rest)
    for column, values in read.items():
        values[kernels:] = getattr(rest, column)
    copies.op += kernels
    return _ops(read), copies


def grid_loader(export: Export, reopen: Callable[[], Export], size: int) -> Callable[[], Array]:
    def load() -> Array:
        grids = np.zeros(size, np.int32)
        again = reopen()
        try:
            table = again.db.table(OP_TABLES[OpKind.KERNEL], "gridX", "gridY", "gridZ")
            if table is not None:
                blocks = sa.func.min(table.c.gridX * table.c.gridY * table.c.gridZ, MAX_BLOCKS)
                read = again.db.columns(table, {"grid": (blocks, "int32")}, export.in_span(table))
                grids[: len(read["grid"])] = read["grid"][:size].clip(0)
        finally:
            again.db.close()
        return grids

    return load


def _op_columns(export: Export, table: sa.TableClause) -> dict[str, Column]:
    return {
        **export.times(table),
        "stream": (stream_key(table), export.streams),
        "call": (optional(table, "correlationId"), "int64"),
    }


def _copy_columns(table: sa.TableClause) -> dict[str, Column]:
    names = ("bytes", "copyKind", "srcKind", "dstKind", "copyCount")
    return {name: (optional(table, name), "int64") for name in names}


def _ops(read: dict[str, Array]) -> Ops:
    return Ops(*(read[name] for name in ("start", "end", "kind", "name", "stream", "call")))


def _copies(read: dict[str, Array]) -> Copies:
    direction = np.full(len(read["bytes"]), Direction.UNKNOWN, np.int8)
    for value, kinds in _COPY_KINDS.items():
        direction[np.isin(read["copyKind"], kinds)] = value
    host_side = np.where(direction == Direction.DEVICE_TO_HOST, read["dstKind"], read["srcKind"])
    memory = np.full(len(direction), Memory.UNKNOWN, np.int8)
    for memory_value, kinds in _MEMORY_KINDS.items():
        memory[np.isin(host_side, kinds)] = memory_value
    memory[np.isin(read["copyKind"], _UNIFIED_COPY_KINDS)] = Memory.MANAGED
    count = np.clip(read["copyCount"], 1, 2**31)
    return Copies(np.arange(len(direction)), read["bytes"], direction, memory, count)


def read_stream_waits(export: Export) -> StreamWaits:
    """`eventSyncId` names one recording of an event. Older exports name only the event."""
    for column in ("eventSyncId", "eventId"):
        syncs = export.db.table(CUPTI + "SYNCHRONIZATION", "syncType", column, *_NEEDED)
        records = export.db.table(CUPTI + "CUDA_EVENT", column, *_NEEDED)
        if syncs is None or records is None:
            continue
        waits = _read(export, syncs, column, syncs.c.syncType == _STREAM_WAITS_FOR_EVENT)
        if len(waits["call"]) and len((recorded := _read(export, records, column))["call"]):
            return _match(export, waits, recorded)
    return StreamWaits.empty()


def _read(
    export: Export, table: sa.TableClause, column: str, *where: Expression
) -> dict[str, Array]:
    process = table.c.globalPid.bitwise_and(ID_MASK << 24).bitwise_lshift(15)
    wanted: dict[str, Column] = {
        "call": (table.c.correlationId, "int64"),
        "stream": (stream_key(table), "int64"),
        "event": (process.bitwise_or(table.c[column]), "int64"),
    }
    return export.db.columns(table, wanted, sa.and_(table.c[column] > 0, *where))


def _match(export: Export, waits: dict[str, Array], recorded: dict[str, Array]) -> StreamWaits:
    """A wait is for the latest recording of its event; correlation ids rise with time."""
    count = len(recorded["call"])
    event, call = (np.append(recorded[c], waits[c]) for c in ("event", "call"))
    order = np.lexsort([call, event])
    is_record = order < count
    latest = np.maximum.accumulate(np.where(is_record, np.arange(len(order)), -1))
    follows = ~is_record & (latest >= 0)
    wait, record = order[follows] - count, order[latest[follows]]
    used = export.streams.keys  # a stream without work has no place in the model
    keep = (recorded["event"][record] == waits["event"][wait]) & (waits["event"][wait] != NULL)
    keep &= np.isin(waits["stream"][wait], used) & np.isin(recorded["stream"][record], used)
    wait, record = wait[keep], record[keep]
    return StreamWaits(
        waits["call"][wait],
        export.streams.encode(waits["stream"][wait]),
        recorded["call"][record],
        export.streams.encode(recorded["stream"][record]),
    )
