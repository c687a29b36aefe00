"""What an export says about its own recording."""

import re
from typing import Any

import sqlalchemy as sa

from nsysan._base.intervals import LATEST
from nsysan._formats.nsys.database import Database
from nsysan._formats.nsys.export import text_of
from nsysan._formats.nsys.gpu import OP_TABLES
from nsysan._formats.profilers import NSYS
from nsysan._model.events import Capture, Notice

_WALL_CLOCK_NS = 10**17  # three years: no capture is so long
_CAPTURE_RANGE = ("Profiling started due to", "Starting the profiling session using")
# "Some CUPTI events might be missing" is said of whole traces too. Launches show if it is so.
_LOSS = ("CUPTI dropped", "incomplete CUPTI events dropped")
_OS_CALLS_COUNTED = re.compile(r"Number of OS runtime libraries events collected:\s*[1-9]")


def read_zero(db: Database) -> int:
    """What `export --ts-normalize` or `--ts-shift` added to every time."""
    shift = _about(db).get("EXPORT_CONFIG_TIME_SHIFT", "")
    if re.fullmatch(r"-?[0-9]{1,19}", shift) and 0 < abs(int(shift)) < LATEST:
        return int(shift)
    for name in OP_TABLES.values():
        first = _integer(db, name, "start")
        if first is not None and first > _WALL_CLOCK_NS:
            return _session_start(db) or first
    return 0


def read_capture_end(db: Database) -> int | None:
    duration = _integer(db, "ANALYSIS_DETAILS", "duration")
    return duration if duration and 0 < duration < _WALL_CLOCK_NS else None


def read_capture(db: Database, zero: int) -> Capture:
    diagnostics = _diagnostics(db)
    cores = dict(_texts(db, "TARGET_INFO_SYSTEM_ENV", "name", "value")).get("CpuCores", "")
    workers = sum(name == "pt_data_worker" for (name,) in _texts(db, "PROCESSES", "name"))
    return Capture(
        profiler=NSYS,
        ranged=any(text.startswith(_CAPTURE_RANGE) for text in diagnostics),
        has_os_calls=_has_os_calls(db),
        epoch_ns=_session_start(db) or (zero if zero > _WALL_CLOCK_NS else None),
        version=_about(db).get("EXPORT_PRODUCT_VERSION"),
        cpu_cores=int(cores) if cores.isdecimal() and len(cores) < 9 else None,
        loader_processes=workers or None,
        notices=tuple(read_notices(db)),
    )


def read_notices(db: Database) -> list[Notice]:
    diagnostics = _diagnostics(db)
    notices = []
    if any(sign in text for text in diagnostics for sign in _LOSS):
        message = (
            "The profiler dropped CUDA events, and lost kernels look like idle time. "
            "Capture fewer steps, or record with --nsys-arg=--cuda-flush-interval=100."
        )
        notices.append(Notice("dropped_events", message))
    if any("is not supported by this build" in text for text in diagnostics):
        message = "The CUDA driver is newer than the nsys that recorded, so events may be missing."
        notices.append(Notice("driver_too_new", message + " Record with a newer nsys."))
    if any("Unsupported Python version" in text for text in diagnostics):
        message = (
            "This nsys cannot sample the job's Python, so no function is named. "
            "`nsysan profile` samples it by itself, unless --python-sampling is given to nsys."
        )
        notices.append(Notice("no_python_samples", message))
    if _lacks_os_calls(db):
        message = (
            "OS calls were recorded, but the export lacks their table, OSRT_API. Export the "
            "report again, without --tables."
        )
        notices.append(Notice("partial_export", message))
    elif _about(db).get("EXPORT_PARAM_TABLES_TO_EXPORT"):
        message = "Only some tables were exported. Export the report again, without --tables."
        notices.append(Notice("partial_export", message))
    return notices


def _has_os_calls(db: Database) -> bool:
    return _has_rows(db, "OSRT_API") or (_traced_os_calls(db) and not _lacks_os_calls(db))


def _lacks_os_calls(db: Database) -> bool:
    """A table without rows is never written, so its absence alone says nothing."""
    if _has_rows(db, "OSRT_API"):
        return False
    chosen = _about(db).get("EXPORT_PARAM_TABLES_TO_EXPORT")
    counted = any(map(_OS_CALLS_COUNTED.match, _diagnostics(db)))
    return counted or _has_rows(db, "OSRT_CALLCHAINS") or bool(chosen and _traced_os_calls(db))


def _traced_os_calls(db: Database) -> bool:
    return ("CAPTURE_EVENT_TYPE", "OSRuntime") in _texts(db, "META_DATA_CAPTURE", "name", "value")


def _has_rows(db: Database, name: str) -> bool:
    table = db.table(name)
    return table is not None and bool(db.row_span(table))


def _about(db: Database) -> dict[str, str]:
    names = ("META_DATA_EXPORT", "EXPORT_META_DATA")
    return dict(row for name in names for row in _texts(db, name, "name", "value"))


def _diagnostics(db: Database) -> list[str]:
    return [text for (text,) in _texts(db, "DIAGNOSTIC_EVENT", "text")]


def _session_start(db: Database) -> int | None:
    start = _integer(db, "TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
    return start if start and 0 < start < LATEST else None


def _integer(db: Database, name: str, column: str) -> int | None:
    table = db.table(name, column)
    rows = [] if table is None else db.rows(sa.select(table.c[column]).limit(1))
    return rows[0][0] if rows and isinstance(rows[0][0], int) else None


def _texts(db: Database, name: str, *columns: str) -> list[Any]:
    table = db.table(name, *columns)
    if table is None:
        return []
    return [tuple(row) for row in db.rows(sa.select(*(text_of(table.c[c]) for c in columns)))]
