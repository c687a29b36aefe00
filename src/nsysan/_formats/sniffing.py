"""The first bytes of a file, and what to do about each kind that is no trace."""

import os
import re
import stat
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture.locate import import_command
from nsysan._formats import packing
from nsysan._formats.format import Head
from nsysan._formats.nsys.format import REPORT_MAGIC, SQLITE_MAGIC

_HEAD = 65_536
_GIVE = "Give a .sqlite, .nsys-rep or PyTorch Profiler .json file."
_KNOWN = {
    b"PK\x03\x04": "is a zip archive. Unpack it with `unzip` and give the trace inside.",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the trace with `git lfs pull`.",
    b"NVR\0": "is an Nsight Compute report, which has no timeline. Record with `nsysan profile`.",
}
# How the other types of `nsys export` begin.
_OTHER_EXPORTS = {
    "json": rb'{"data":\["\[Unknown\]"|{"type":"String","id":',
    "text": rb'data: "\[Unknown\]"',
    "info": rb'{\s*"VmSystemInformation"',
    "arrow": rb"(?s)(\xff{4}|ARROW1).{0,4000}table_name",
    "parquetdir": rb"PAR1",
    "hdf": rb"\x89HDF",
}
_OTHER_FOLDERS = {"parquetdir": "StringIds.parquet", "arrowdir": "StringIds.arrow"}


def unreadable(path: Path, error: OSError) -> NsysanError:
    advice = "its permissions" if isinstance(error, PermissionError) else "the path"
    return NsysanError(f"Cannot read {path}: {error.strerror or error}. Check {advice}.")


def read_head(path: Path) -> Head:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise NsysanError(f"{path} is a folder. {_GIVE}")
        if not stat.S_ISREG(status.st_mode):  # opening a pipe can block for ever
            raise NsysanError(f"{path} is a pipe or a device. Save the trace to a file first.")
        with path.open("rb") as file:
            raw = file.read(_HEAD)
        unpacked = (
            next(packing.pieces(path, _HEAD, bar=False), b"") if packing.packing_of(raw) else raw
        )
    except OSError as error:
        raise unreadable(path, error) from error
    return Head(path, status.st_size, raw, unpacked)


def refuse_other_export(path: Path, start: bytes = b"") -> None:
    """Pass the first bytes of a file, and none for a folder."""
    types = [type_ for type_, pattern in _OTHER_EXPORTS.items() if re.match(pattern, start)]
    if not start:
        types = [type_ for type_, name in _OTHER_FOLDERS.items() if os.path.isfile(path / name)]
    if types:
        raise NsysanError(
            f"{path} is what `nsys export -t {types[0]}` writes, and nsysan reads only the SQLite "
            "export. Give the .nsys-rep itself, or run `nsys export -t sqlite REPORT.nsys-rep`."
        )


def complaint(of: Head) -> str:
    path, head = of.path, of.unpacked
    if not head:
        return (
            "is empty. Check that the recording or the copy finished, and that the disk has room."
        )
    if head[257:262] == b"ustar":
        return "is a tar archive. Unpack it with `tar -xf` and give the trace inside."
    if packing.packing_of(head):
        return "is packed twice. Unpack it once, and give the result."
    if b"NVIDIA Nsight Systems Stream" in head[:100] or head.startswith((b"U3w[END]", b"QuadD")):
        return (
            "is a raw nsys stream (.qdstrm): nsys's importer did not run, and `nsysan doctor` says "
            f"why. Convert it with that of the nsys that recorded it:\n  {import_command(path)}"
        )
    for magic, complaint in _KNOWN.items():
        if head.startswith(magic):
            return complaint
    if SQLITE_MAGIC.startswith(head) or REPORT_MAGIC.startswith(head):
        return "is truncated. Copy it again."
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not a trace. If you downloaded it, fetch the raw file."
    return f"is not a trace. {_GIVE}"
