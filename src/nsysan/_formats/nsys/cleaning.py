"""Take the environment and the secrets out of an export, and leave all else as nsys wrote it."""

import os
import re
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._base.redact import Redactor, is_identity, may_be_secret
from nsysan._capture.export import export_sqlite
from nsysan._formats.packing import unpack

_SETTINGS = ("META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV")
_TEXTS = {
    "StringIds": ("value",),
    "NVTX_EVENTS": ("text", "jsonText"),
    "PROCESSES": ("name",),
    "DIAGNOSTIC_EVENT": ("text",),
    **dict.fromkeys(_SETTINGS, ("value",)),
}
_BLOCK = re.compile(r"[^=\0]+=[^\0]*\0[^=\0]+=")  # an environment, as /proc gives it
_LISTED = re.compile(r";(?=[A-Za-z_]\w*=)")


def export_report(
    report: Path, target: Path, nsys: str | Path | None, job: Redactor | None = None
) -> bool:
    """Whether the report may hold a secret. `job` knows the job's; else they may be ours."""
    with atomic(target) as draft, _private(target) as folder:
        try:
            export_sqlite(report, whole := Path(folder, "whole.sqlite"), nsys)
            return _clean(whole, draft, job)
        except NsysanError as error:
            raise NsysanError(str(error).replace(folder, str(target.parent))) from error
        except sqlite3.Error as error:
            raise OSError(error) from error


def unpack_export(packed: Path, target: Path, _nsys: object = None) -> None:
    with atomic(target) as draft, _private(target) as folder:
        unpack(packed, whole := Path(folder, "whole.sqlite"))
        try:
            _clean(whole, draft, None)
        except sqlite3.Error:  # Its reader will say what is wrong with it.
            whole.chmod(0o600)
            os.replace(whole, draft)


def _private(beside: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".nsysan-", dir=beside.parent)


def _clean(whole: Path, target: Path, job: Redactor | None) -> bool:
    with closing(sqlite3.connect(whole, isolation_level=None)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("PRAGMA synchronous = OFF")
        texts = [
            (table, column)
            for table, columns in _TEXTS.items()
            for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])
            if column in columns
        ]
        settings = [table for table, _ in texts if table in _SETTINGS]
        variables, command = _remove_environments(database, settings, "StringIds" in dict(texts))
        redactor = Redactor(variables, command=command, known=job or Redactor.of_job(()))
        _remove_arguments(database, settings, redactor)
        before = database.total_changes

        @lru_cache(maxsize=1 << 14)
        def cleaned(raw: bytes | None) -> str | None:
            text = raw.decode(errors="replace") if raw else ""
            return clean if (clean := redactor.secrets(text)) != text else None

        database.create_function("cleaned", 1, cleaned)
        for table, column in texts:
            clean = f"cleaned(CAST({column} AS BLOB))"
            where = f"{column} IS NOT NULL AND {clean} IS NOT NULL"
            database.execute(f"UPDATE {table} SET {column} = {clean} WHERE {where}")
        held = database.total_changes > before or any(may_be_secret(*each) for each in variables)
        if database.total_changes:  # What was deleted would linger in free pages.
            database.execute("VACUUM INTO ?", [str(target.absolute())])
            return held
    os.replace(whole, target)
    return False


def _remove_environments(
    database: sqlite3.Connection, settings: list[str], has_strings: bool
) -> tuple[list[tuple[str, str]], list[str]]:
    """Their variables, and the recorded command. The user's name stays, for pages to leave out."""
    lines, command = [], []
    for table in settings:
        for row, name, value in database.execute(
            f"SELECT rowid, name, CAST(value AS TEXT) FROM {table} WHERE value IS NOT NULL"
        ).fetchall():
            if str(name).endswith(("ENVIRONMENT_VARIABLE", "Environment")):
                lines += (listed := _LISTED.split(value))
                kept = ";".join(each for each in listed if is_identity(each.partition("=")[0]))
                if kept != value:
                    database.execute(f"UPDATE {table} SET value = ? WHERE rowid = ?", [kept, row])
            elif ":ARGUMENT_" in str(name):
                command.append(value)
    blocks = "SELECT id, CAST(value AS BLOB) FROM StringIds WHERE instr(CAST(value AS BLOB), x'00')"
    for id_, raw in database.execute(blocks).fetchall() if has_strings else ():
        if _BLOCK.match(text := raw.decode(errors="replace")):
            lines += text.split("\0")
            database.execute("UPDATE StringIds SET value = '' WHERE id = ?", [id_])
    pairs = (line.partition("=") for line in lines)
    return [(name, value.strip('"')) for name, _, value in pairs], command


def _remove_arguments(database: sqlite3.Connection, settings: list[str], known: Redactor) -> None:
    """One that is too short to be looked for everywhere is known by the flag before it."""
    for table in settings:
        with suppress(sqlite3.OperationalError):
            rows = database.execute(
                f"SELECT rowid, CAST(value AS TEXT) FROM {table} "
                "WHERE name GLOB '*:ARGUMENT_*' AND value IS NOT NULL"
            ).fetchall()
            for (row, old), new in zip(rows, known.command([v for _, v in rows]), strict=True):
                if new != old:
                    database.execute(f"UPDATE {table} SET value = ? WHERE rowid = ?", [new, row])
