"""Copy into a new database only what is known to be needed.

Deleting from a copy would leave secrets in free pages, and in whatever a later nsys adds.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._base.redact import Redactor
from nsysan._formats.nsys.files import read_only_uri

_EVENTS = re.compile(r"CUPTI_ACTIVITY_KIND_\w+|NVTX_EVENTS|OSRT_API|PROFILER_OVERHEAD")
_FACTS = re.compile(
    r"ENUM_\w+|TARGET_INFO_(CUDA_\w+|GPU|SESSION_START_TIME)|ANALYSIS_DETAILS|OSRT_CALLCHAINS"
)
_ABOUT = "name REGEXP '^EXPORT_(PRODUCT|SCHEMA|CONFIG_TIME|PARAM_TIME)_'"
_SETTINGS = {
    "META_DATA_EXPORT": _ABOUT,
    "EXPORT_META_DATA": _ABOUT,
    "META_DATA_CAPTURE": "name REGEXP '^CAPTURE_EVENT_TYPE$|:CUDA_GRAPH_TRACE_OPTIONS:MODE$'",
    "TARGET_INFO_SYSTEM_ENV": "name REGEXP '^Cpu(Cores|Architecture|Description)$|DriverVersion$'",
}
_TRACED = "IN (SELECT process FROM traced)"
_SOME_ROWS = _SETTINGS | {
    "ThreadNames": f"globalTid >> 24 {_TRACED}",
    "PROCESSES": f"globalPid >> 24 {_TRACED} OR name = 'pt_data_worker'",
    "DIAGNOSTIC_EVENT": "text REGEXP '^(Profiling|Starting the profiling|Not all|No |Number of)"
    "|CUPTI|is not supported by this build|Unsupported Python version'",
}
#: Of all other columns only numbers are copied.
_TEXTS = re.compile(
    r"(ENUM_\w+)\.(name|label)|TARGET_INFO_GPU\.(name|chipName)"
    rf"|({'|'.join(_SETTINGS)})\.(name|value)"
)
_CLEANED = {
    "NVTX_EVENTS.text": "label",
    "NVTX_EVENTS.jsonText": "sample",
    "DIAGNOSTIC_EVENT.text": "prose",
    "PROCESSES.name": "program",
}
_STRING_COLUMNS = ("nameId", "textId", "shortName", "demangledName", "mangledName")
_STRING_COLUMNS_OF_STACKS = ("symbol", "module")
_HOOKS_MARK = re.compile(r'[a-z_]+( \{".*\})?')
_SAMPLE = "Python Periodic Sampling"
_THREAD_STATES = ("Running", "Blocking Wait", "Uninterruptible")


def scrub(export: Path, target: Path) -> None:
    """Write `target` whole or not at all."""
    with atomic(target) as draft:
        draft.touch()
        try:
            with closing(sqlite3.connect(draft.absolute().as_uri(), uri=True)) as database:
                database.execute("PRAGMA journal_mode = OFF")
                database.execute("ATTACH ? AS old", [read_only_uri(export)])
                _copy(database, export)
                database.commit()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise OSError(error) from error
            raise NsysanError(
                f"Cannot scrub {export}: {error}. Copy or export it again."
            ) from error


def keeps(table: str) -> bool:
    """A test holds this to the tables that the reader asks for."""
    return bool(_EVENTS.fullmatch(table) or _FACTS.fullmatch(table) or table in _SOME_ROWS)


def _copy(database: sqlite3.Connection, trace: Path) -> None:
    database.text_factory = _decode
    tables = _tables(database)
    if "StringIds" not in tables:
        raise NsysanError(f"{trace} is not an Nsight Systems export: it has no StringIds table.")
    samples = _Samples()
    _add_functions(database, tables, samples)
    database.execute("CREATE TEMP TABLE traced (process INTEGER PRIMARY KEY)")
    database.execute("CREATE TEMP TABLE used (id INTEGER PRIMARY KEY, is_label)")
    for table in filter(_EVENTS.fullmatch, tables):
        for column in tables[table].keys() & {"globalTid", "globalPid"}:
            database.execute(
                f"INSERT OR IGNORE INTO traced SELECT DISTINCT {column} >> 24 "
                f"FROM old.{table} WHERE {column} IS NOT NULL"
            )
    for table, columns in tables.items():
        if keeps(table):
            _copy_table(database, table, columns)
    database.execute("CREATE TABLE main.StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL)")
    for clean, ids in (("source_file", samples.files), ("code", samples.functions)):
        database.executemany(
            f"INSERT OR IGNORE INTO main.StringIds SELECT id, {clean}(CAST(value AS BLOB)) "
            "FROM old.StringIds WHERE id = ?",
            [(id_,) for id_ in sorted(ids)],
        )
    database.execute(
        "INSERT OR IGNORE INTO main.StringIds SELECT id, coalesce(CASE WHEN is_label "
        "THEN label(CAST(value AS BLOB)) ELSE code(CAST(value AS BLOB)) END, '') "
        "FROM old.StringIds JOIN used USING (id) ORDER BY id"
    )


def _tables(database: sqlite3.Connection) -> dict[str, dict[str, str]]:
    """Each table's columns and their types. Only plain words, which are safe in a query."""
    rows = database.execute(
        "SELECT t.name, c.name, upper(c.type) FROM old.sqlite_master t, "
        "pragma_table_info(t.name, 'old') c WHERE t.type = 'table' AND t.rootpage > 0"
    )
    tables: dict[str, dict[str, str]] = {}
    for table, column, declared in rows:
        if re.fullmatch(r"\w+ \w+", f"{table} {column}", re.ASCII):
            kind = "INTEGER" if "INT" in declared else "REAL" if declared == "REAL" else "TEXT"
            tables.setdefault(table, {})[column] = kind
    return tables


def _copy_table(database: sqlite3.Connection, table: str, columns: dict[str, str]) -> None:
    definitions = ", ".join(f'"{column}" {kind}' for column, kind in columns.items())
    values = ", ".join(_value(table, column, kind) for column, kind in columns.items())
    database.execute(f"CREATE TABLE main.{table} ({definitions})")
    database.execute(
        f"INSERT INTO main.{table} SELECT {values} FROM old.{table} "
        f"WHERE {_SOME_ROWS.get(table, 1)}"
    )
    is_label = table in ("NVTX_EVENTS", "ThreadNames")
    for column in columns.keys() & {*_STRING_COLUMNS, *_STRING_COLUMNS_OF_STACKS}:
        database.execute(
            f"INSERT OR {'REPLACE' if is_label else 'IGNORE'} INTO used SELECT DISTINCT {column}, "
            f"{int(is_label)} FROM main.{table} WHERE typeof({column}) = 'integer'"
        )


def _value(table: str, column: str, kind: str) -> str:
    name = f"{table}.{column}"
    if name in _CLEANED:
        return f'{_CLEANED[name]}(CAST("{column}" AS BLOB))'
    return f'"{column}"' if kind != "TEXT" or _TEXTS.fullmatch(name) else "NULL"


class _Samples:
    """Python samples are the only JSON that is kept. Their frames point into StringIds."""

    def __init__(self) -> None:
        self.files: set[int] = set()
        self.functions: set[int] = set()

    def clean(self, text: str) -> str | None:
        try:
            sample = json.loads(text)[_SAMPLE]
            frames = [_numbers(frame) for frame in sample["Frames"]]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
        self.files.update(frame["File"] for frame in frames if "File" in frame)
        self.functions.update(frame["Function"] for frame in frames if "Function" in frame)
        kept: dict[str, object] = {**_numbers(sample), "Frames": frames}
        if sample.get("Thread state") in _THREAD_STATES:
            kept["Thread state"] = sample["Thread state"]
        in_order = {key: kept[key] for key in sample if key in kept}
        return json.dumps({_SAMPLE: in_order}, separators=(",", ":"))


def _numbers(fields: dict[str, object]) -> dict[str, int]:
    return {key: n for key, n in fields.items() if isinstance(n, int) and abs(n) < 1 << 63}


def _add_functions(
    database: sqlite3.Connection, tables: dict[str, dict[str, str]], samples: _Samples
) -> None:
    redactor = Redactor(
        (str(name), str(value))
        for table in _SETTINGS.keys() & tables
        for name, value in database.execute(f"SELECT name, value FROM old.{table}")
    )

    def label(text: str) -> str:
        # A user called "train" must not cost the marks their train.py.
        return redactor.code(text) if _HOOKS_MARK.fullmatch(text) else redactor.prose(text)

    def add(name: str, clean: Callable[[str], str | None]) -> None:
        @lru_cache(maxsize=1 << 14)
        def function(text: bytes | None) -> str | None:
            return None if text is None else clean(_decode(text))

        database.create_function(name, 1, function)

    add("code", redactor.code)
    add("source_file", redactor.source_file)
    add("sample", samples.clean)
    add("prose", redactor.prose)
    add("label", label)
    add("program", lambda text: redactor.prose(text).partition(" ")[0])
    database.create_function("regexp", 2, lambda pattern, text: bool(re.search(pattern, str(text))))


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")
