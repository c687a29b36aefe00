"""The first bytes of a file, and what to do about each kind that is no trace."""

import stat
import zlib
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture.locate import import_command
from nsysan._formats.format import Head
from nsysan._formats.nsys.format import REPORT_MAGIC, SQLITE_MAGIC

GZIP_MAGIC = b"\x1f\x8b"
_HEAD = 65_536
_GIVE = "Give a .sqlite, .nsys-rep or PyTorch Profiler .json file."
_KNOWN = {
    b"\xfd7zXZ\0": "is compressed with xz. Unpack it with `xz -dk`.",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it with `zstd -d`.",
    b"BZh": "is compressed with bzip2. Unpack it with `bzip2 -dk`.",
    b"PK\x03\x04": "is a zip archive. Unpack it with `unzip` and give the trace inside.",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the trace with `git lfs pull`.",
    b"NVR\0": "is an Nsight Compute report, which has no timeline. Record with `nsysan profile`.",
    b"\x89HDF": "is an HDF5 file. If nsys exported it, export again with `--type sqlite`.",
}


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
    except OSError as error:
        raise unreadable(path, error) from error
    return Head(path, status.st_size, raw, _inflate(path, raw) if raw[:2] == GZIP_MAGIC else raw)


def _inflate(path: Path, head: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=31)
    try:
        text = inflater.decompress(head, _HEAD)
    except zlib.error as error:
        raise NsysanError(f"{path} is damaged: it cannot be unpacked. Copy it again.") from error
    if not text and not inflater.eof:
        raise NsysanError(f"{path} is truncated. Copy it again.")
    return text


def complaint(of: Head) -> str:
    path, head, packed = of.path, of.unpacked, of.unpacked != of.raw
    if not head:
        return (
            "is empty. Check that the recording or the copy finished, and that the disk has room."
        )
    if head[257:262] == b"ustar":
        return "is a tar archive. Unpack it with `tar -xf` and give the trace inside."
    if packed and head.startswith((SQLITE_MAGIC, REPORT_MAGIC, GZIP_MAGIC)):
        return "is compressed with gzip, which works only for JSON. Unpack it with `gunzip -k`."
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
