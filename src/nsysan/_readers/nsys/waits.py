"""The waits of one stream for an event recorded on another."""

import numpy as np
import sqlalchemy as sa

from nsysan._intervals import Array
from nsysan._model import StreamWaits
from nsysan._readers.nsys.database import Column, Expression
from nsysan._readers.nsys.export import CUPTI, ID_MASK, Export, stream_key
from nsysan._readers.nsys.plain import NULL

_NEEDED = ("deviceId", "streamId", "correlationId", "globalPid")
_STREAM_WAITS_FOR_EVENT = 2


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
