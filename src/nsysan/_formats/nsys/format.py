"""The export of Nsight Systems, and the report that nsys turns into one."""

import tempfile
from dataclasses import replace
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._formats.format import Ending, Format, Head, late
from nsysan._formats.nsys.files import has_log
from nsysan._formats.packing import packed, unpack
from nsysan._formats.profilers import NSYS

SQLITE_MAGIC = b"SQLite format 3\0"
REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"


_read = late("nsys.reader:read_export")
_export = late("nsys.cleaning:export_report")
_unpack = late("nsys.cleaning:unpack_export")
_scrub = late("nsys.scrub:scrub")


def _is_export(head: Head) -> bool:
    if found := head.raw.startswith(SQLITE_MAGIC):
        _check_pages(head.path, head.raw, head.size)
    return found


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


def _export_packed(report: Path, target: Path, nsys: str | None) -> None:
    with tempfile.TemporaryDirectory(prefix="nsysan-") as folder:
        unpack(report, plain := Path(folder, "report.nsys-rep"))
        try:
            _export(plain, target, nsys)
        except NsysanError as error:
            raise NsysanError(str(error).replace(str(plain), str(report))) from error


EXPORT = Format(
    NSYS,
    (Ending(".sqlite", 2), Ending(".scrubbed.sqlite", 2)),
    _is_export,
    _read,
    scrub=_scrub,
    large_bytes=100e6,
    rereads_columns=True,
)
REPORT = Format(
    NSYS,
    (Ending(".nsys-rep"), Ending(".qdrep")),
    lambda head: head.raw.startswith(REPORT_MAGIC),
    _read,
    convert=_export,
    needs_nsys=True,
    scrub=_scrub,
    large_bytes=20e6,
)
# SQLite and nsys need a file that they can seek in.
PACKED_EXPORT = Format(
    NSYS,
    tuple(Ending(text, 30) for text in packed(".sqlite", ".scrubbed.sqlite")),
    lambda head: head.unpacked.startswith(SQLITE_MAGIC),
    _read,
    convert=_unpack,
    scrub=_scrub,
    large_bytes=10e6,
)
PACKED_REPORT = replace(
    REPORT,
    endings=tuple(map(Ending, packed(".nsys-rep", ".qdrep"))),
    sniff=lambda head: head.unpacked.startswith(REPORT_MAGIC),
    convert=_export_packed,
)
