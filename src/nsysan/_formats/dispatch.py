"""From a path to the reader for it."""

from dataclasses import replace
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._formats import folders
from nsysan._formats.sniffing import Kind, sniff, unreadable
from nsysan._model.events import Events, Notice

__all__ = ["Kind", "choose", "locate", "read", "sniff"]


def locate(path: Path) -> Path:
    """The trace file that a path stands for."""
    return choose(path)[0]


def read(path: Path, span: tuple[int, int] | None = None) -> Events:
    """Read anything but a REPORT. Events far from `span` may be left out.

    Given the folder itself, the events carry a notice of which trace was chosen.
    """
    path, notices = choose(path)
    kind = sniff(path)
    # Imported late: each reader has libraries of its own to load.
    if kind is Kind.EXPORT:
        from nsysan._formats.nsys.reader import read_export

        return read_export(path, span)
    if kind is Kind.REPORT:
        raise NsysanError(f"{path} is a report, not an export. Run `nsysan export` on it first.")
    from nsysan._formats.pytorch.reader import read_trace

    try:
        events = read_trace(path)
    except OSError as error:
        raise unreadable(path, error) from error
    events.capture = replace(events.capture, notices=(*notices, *events.capture.notices))
    return events


def choose(path: Path) -> tuple[Path, list[Notice]]:
    """As `locate`, with a notice if there was a choice."""
    try:
        return folders.choose(path) if path.is_dir() else (path, [])
    except OSError as error:
        raise unreadable(path, error) from error
