"""Stream the events of a trace, one at a time."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ijson

from nsysan._base import progress
from nsysan._base.errors import NsysanError
from nsysan._formats.pytorch.screen import Screen
from nsysan._formats.pytorch.source import check_whole, damaged, utf8_pieces

_METADATA = ("baseTimeNanoseconds", "deviceProperties", "distributedInfo.rank")


def stream(path: Path, take: Callable[[list[Any], float], None]) -> dict[str, Any]:
    """Pass batches of events to `take`, with the share of the file read so far.

    Returns the metadata, which may precede or follow the events.
    """
    size = check_whole(path)
    progress.expect(size)
    bare = next(utf8_pieces(path), b"").lstrip().startswith(b"[")
    screen = Screen(path, bare)
    file = _File(screen.pieces())
    for batch in _batches(path, file, "item" if bare else "traceEvents.item"):
        take(batch, min(1, max(file.position, 1) / max(size, 1)))
    if not screen.found_events:
        raise not_a_trace(path)
    with _syntax(path):
        return {key: next(ijson.items(io.BytesIO(screen.metadata), key), None) for key in _METADATA}


class _File:
    """ijson stays in C only when it pulls from a file, and is then twice as fast."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self.position = 0

    def read(self, size: int) -> bytes:
        piece = next(self._pieces, b"") if size else b""
        self.position += len(piece)
        progress.advance(len(piece))
        return piece


def _batches(path: Path, file: _File, prefix: str) -> Iterator[list[Any]]:
    """About a piece's worth of events at a time."""
    batch, position = [], 0
    with _syntax(path):
        # Numbers stay Decimal: a float cannot hold nanoseconds since 1970.
        for event in ijson.items(file, prefix):
            batch.append(event)
            if file.position > position:
                yield batch
                batch, position = [], file.position
    yield batch


def not_a_trace(path: Path) -> NsysanError:
    return NsysanError(
        f"{path} is JSON, but not a PyTorch Profiler trace: it has no trace events. "
        "Write one with `prof.export_chrome_trace(...)`."
    )


@contextmanager
def _syntax(path: Path) -> Iterator[None]:
    try:
        yield
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        reason = str(error).split("\n")[0].rstrip(". ")
        raise damaged(path, f"it is not valid JSON ({reason[:100]})") from error
