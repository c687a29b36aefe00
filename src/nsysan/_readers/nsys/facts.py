"""What an export says about its own recording."""

from typing import Any

import sqlalchemy as sa

from nsysan._model import Capture, Notice
from nsysan._readers.nsys.database import Database
from nsysan._readers.nsys.export import text_of
from nsysan._readers.nsys.gpu import OP_TABLES

_WALL_CLOCK_NS = 10**17  # three years: no capture is so long
_LOSS = ("CUPTI dropped", "CUPTI events might be missing", "incomplete CUPTI events dropped")


def read_zero(db: Database) -> int:
    """What `export --ts-normalize` added to every time."""
    for name in OP_TABLES.values():
        first = _integer(db, name, "start")
        if first is not None and first > _WALL_CLOCK_NS:
            return _session_start(db) or first
    return 0


def read_capture_end(db: Database) -> int | None:
    duration = _integer(db, "ANALYSIS_DETAILS", "duration")
    return duration if duration and 0 < duration < _WALL_CLOCK_NS else None


def read_capture(db: Database, zero: int) -> Capture:
    diagnostics = [text for (text,) in _texts(db, "DIAGNOSTIC_EVENT", "text")]
    settings = _texts(db, "META_DATA_CAPTURE", "name", "value")
    about = dict(_texts(db, "META_DATA_EXPORT", "name", "value"))
    about |= dict(_texts(db, "EXPORT_META_DATA", "name", "value"))
    cores = dict(_texts(db, "TARGET_INFO_SYSTEM_ENV", "name", "value")).get("CpuCores", "")
    workers = sum(name == "pt_data_worker" for (name,) in _texts(db, "PROCESSES", "name"))
    return Capture(
        format="nsys",
        ranged=any(text.startswith("Profiling started due to") for text in diagnostics),
        has_os_calls="OSRT_API" in db.table_names
        and bool(db.row_span(sa.table("OSRT_API")))
        or ("CAPTURE_EVENT_TYPE", "OSRuntime") in settings,
        epoch_ns=zero or _session_start(db),
        version=about.get("EXPORT_PRODUCT_VERSION"),
        cpu_cores=int(cores) if cores.isdecimal() and len(cores) < 9 else None,
        loader_processes=workers or None,
        notices=tuple(_notices(diagnostics)),
    )


def _notices(diagnostics: list[str]) -> list[Notice]:
    notices = []
    if any(sign in text for text in diagnostics for sign in _LOSS):
        message = (
            "The profiler dropped CUDA events, and lost kernels look like idle time. "
            "Capture fewer steps, or record with --cuda-flush-interval=100."
        )
        notices.append(Notice("dropped_events", message))
    if any("is not supported by this build" in text for text in diagnostics):
        message = "The CUDA driver is newer than the nsys that recorded, so events may be missing."
        notices.append(Notice("driver_too_new", message + " Record with a newer nsys."))
    return notices


def _session_start(db: Database) -> int | None:
    return _integer(db, "TARGET_INFO_SESSION_START_TIME", "utcEpochNs")


def _integer(db: Database, name: str, column: str) -> int | None:
    table = db.table(name, column)
    rows = [] if table is None else db.rows(sa.select(table.c[column]).limit(1))
    return rows[0][0] if rows and isinstance(rows[0][0], int) else None


def _texts(db: Database, name: str, *columns: str) -> list[Any]:
    table = db.table(name, *columns)
    if table is None:
        return []
    return [tuple(row) for row in db.rows(sa.select(*(text_of(table.c[c]) for c in columns)))]
