"""Tell a file's kind by its content."""

from enum import Enum
from pathlib import Path

from nsysan._errors import NsysanError
from nsysan._model import Events


class Kind(Enum):
    EXPORT = "export"
    REPORT = "report"  # needs nsys to become an export
    PYTORCH = "pytorch"


def sniff(path: Path) -> Kind:
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise NsysanError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if head.startswith(b"SQLite format 3\0"):
        return Kind.EXPORT
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        return Kind.REPORT
    raise NsysanError(f"{path} is not a trace. Give a .sqlite, .nsys-rep or PyTorch .json file.")


def locate(path: Path) -> Path:
    """The trace file that a path stands for."""
    return path


def read(path: Path, span: tuple[int, int] | None = None) -> Events:
    """Read anything but a REPORT. Events that do not touch `span` may be left out."""
    from nsysan._readers.nsys.reader import read_export

    return read_export(path, span)
