"""Stream the events of a trace, one at a time."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ijson

from nsysan import _progress
from nsysan._errors import NsysanError
from nsysan._readers.pytorch.screen import Screen
from nsysan._readers.pytorch.source import check_whole, damaged, utf8_pieces

_METADATA = ("baseTimeNanoseconds", "deviceProperties", "distributedInfo.rank")


def stream(path: Path, take: Callable[[list[Any], float], None]) -> dict[str, Any]:
    """Pass batches of events to `take`, with the share of the file read so far.

    Returns the metadata, which may precede or follow the events.
    """
    size, seen = check_whole(path), 0
    _progress.expect(size)
    bare = next(utf8_pieces(path), b"").lstrip().startswith(b"[")
    screen = Screen(path, bare)
    batch = ijson.sendable_list()
    # Numbers stay Decimal: a float cannot hold nanoseconds since 1970.
    parser = ijson.items_coro(batch, "item" if bare else "traceEvents.item")
    for piece in screen.pieces():
        with _syntax(path):
            if piece:
                parser.send(piece)
        _progress.advance(len(piece))
        take(batch, min(1, (seen := seen + len(piece)) / max(size, 1)))
        batch.clear()
    if not screen.found_events:
        raise not_a_trace(path)
    with _syntax(path):
        parser.close()
        return {key: next(ijson.items(io.BytesIO(screen.metadata), key), None) for key in _METADATA}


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
