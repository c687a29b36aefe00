"""Tell a file's kind by its content, and say what to do about each kind that is no trace."""

import json
import stat
import zlib
from enum import Enum
from pathlib import Path

from nsysan._base.errors import NsysanError

GZIP_MAGIC = b"\x1f\x8b"
_SQLITE_MAGIC = b"SQLite format 3\0"
_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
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


class Kind(Enum):
    EXPORT = "export"
    REPORT = "report"  # needs nsys to become an export
    PYTORCH = "pytorch"


def sniff(path: Path) -> Kind:
    head, size = _head(path)
    if head.startswith(_SQLITE_MAGIC):
        _check_pages(path, head, size)
        return Kind.EXPORT
    if head.startswith(_REPORT_MAGIC):
        return Kind.REPORT
    if packed := head.startswith(GZIP_MAGIC):
        head = _inflate(path, head)
    if head.decode(json.detect_encoding(head), errors="replace").lstrip().startswith(("{", "[")):
        return Kind.PYTORCH
    raise NsysanError(f"{path} {_complaint(head, packed)}")


def unreadable(path: Path, error: OSError) -> NsysanError:
    advice = "its permissions" if isinstance(error, PermissionError) else "the path"
    return NsysanError(f"Cannot read {path}: {error.strerror or error}. Check {advice}.")


def _head(path: Path) -> tuple[bytes, int]:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise NsysanError(f"{path} is a folder. {_GIVE}")
        if not stat.S_ISREG(status.st_mode):  # opening a pipe can block for ever
            raise NsysanError(f"{path} is a pipe or a device. Save the trace to a file first.")
        with path.open("rb") as file:
            return file.read(_HEAD), status.st_size
    except OSError as error:
        raise unreadable(path, error) from error


def _check_pages(path: Path, head: bytes, size: int) -> None:
    """SQLite notices a missing page only on reaching it, which may be late or never."""
    page_size, pages = int.from_bytes(head[16:18]), int.from_bytes(head[28:32])
    counted = head[24:28] == head[92:96]  # else the writer did not keep the count
    expected = max(512, counted * pages * (65_536 if page_size == 1 else page_size))
    if size < expected and not has_log(path):
        raise NsysanError(
            f"{path} is truncated: it has {size:,} of {expected:,} bytes. "
            "Copy it again, or export it again from its report."
        )


def has_log(path: Path) -> bool:
    """Whether part of a SQLite database is in its write-ahead log."""
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size > 0
    except OSError:
        return False


def _inflate(path: Path, head: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=31)
    try:
        text = inflater.decompress(head, _HEAD)
    except zlib.error as error:
        raise NsysanError(f"{path} is damaged: it cannot be unpacked. Copy it again.") from error
    if not text and not inflater.eof:
        raise NsysanError(f"{path} is truncated. Copy it again.")
    return text


def _complaint(head: bytes, packed: bool) -> str:
    if not head:
        return (
            "is empty. Check that the recording or the copy finished, and that the disk has room."
        )
    if head[257:262] == b"ustar":
        return "is a tar archive. Unpack it with `tar -xf` and give the trace inside."
    if packed and head.startswith((_SQLITE_MAGIC, _REPORT_MAGIC, GZIP_MAGIC)):
        return "is compressed with gzip, which works only for JSON. Unpack it with `gunzip -k`."
    if b"NVIDIA Nsight Systems Stream" in head[:100] or head.startswith(b"U3w[END]"):
        return (
            "is a raw .qdstrm stream: nsys's importer did not run. Convert it with "
            "`QdstrmImporter -i FILE.qdstrm`, from the same nsys version; `nsysan doctor` says "
            "why the importer fails."
        )
    for magic, complaint in _KNOWN.items():
        if head.startswith(magic):
            return complaint
    if _SQLITE_MAGIC.startswith(head) or _REPORT_MAGIC.startswith(head):
        return "is truncated. Copy it again."
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not a trace. If you downloaded it, fetch the raw file."
    return f"is not a trace. {_GIVE}"
