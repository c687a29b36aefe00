"""Turn an nsys report into SQLite."""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._capture.locate import find_nsys
from nsysan._capture.tool import last_words, nsys_flags, nsys_version, run_tool

_NEARLY_FULL = 4 << 20


def export_sqlite(report: Path, target: Path, nsys: str | Path | None = None) -> None:
    """Write `target` whole or not at all. Nothing is written beside `report`."""
    if target.exists() and target.samefile(report):
        raise NsysanError(f"{target} is the report itself. Choose another name with -o.")
    try:
        program = find_nsys(nsys)
    except NsysanError as error:
        raise NsysanError(
            f"Reading {report} needs nsys. {error}\n"
            "Or run `nsysan export` where it was recorded: a .sqlite needs no nsys."
        ) from error
    with atomic(target) as draft, tempfile.TemporaryDirectory(prefix="nsysan-") as temp:
        draft.touch()  # An unwritable folder is better explained by the system than by nsys.
        samples = "--include-json" in nsys_flags(program, "export")  # else they have no stacks
        code, output = run_tool(
            program,
            "export",
            "--type=sqlite",
            "--force-overwrite=true",
            *["--include-json=true"] * samples,
            "--output",
            draft.absolute(),
            _under_a_report_name(report, Path(temp)),
        )
        if code != 0 or not _is_export(draft):
            raise NsysanError(_explain(report, target, program, output))


def _under_a_report_name(report: Path, temp: Path) -> Path:
    """nsys goes by the ending of the name."""
    if report.suffix in (".nsys-rep", ".qdrep"):
        return report.absolute()
    alias = temp / "report.nsys-rep"
    try:
        alias.symlink_to(report.absolute())
    except OSError:
        shutil.copyfile(report, alias)
    return alias


def _is_export(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return bool(database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])
    except sqlite3.Error:
        return False


def _explain(report: Path, target: Path, nsys: Path, output: str) -> str:
    if re.search("No space left|disk is full|quota exceeded", output, re.IGNORECASE) or (
        shutil.disk_usage(target.parent).free < _NEARLY_FULL
    ):
        return (
            f"The disk filled up while {report} was exported to {target.parent}. "
            "Free some space or choose another place with -o."
        )
    if re.search("protobuf|newer version|created in a", output, re.IGNORECASE):
        return (
            f"{report} seems to come from a newer nsys than {nsys} "
            f"(version {nsys_version(nsys) or 'unknown'}). Name a newer one with --nsys, "
            "or run `nsysan export` where it was recorded."
        )
    said = last_words(output)
    return (
        f"nsys could not export {report}. It may be truncated or damaged: copy or record it again."
        + (f" nsys said:{said}" if said else "")
    )
