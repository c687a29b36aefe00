"""A JSON file as pieces of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._formats.limits import MAX_GZIP_RATIO, MAX_JSON_BYTES, MIB
from nsysan._formats.sniffing import GZIP_MAGIC

_PIECE = MIB // 4
_ALWAYS_INFLATED = 4 * MIB


def damaged(path: Path, reason: str) -> NsysanError:
    return NsysanError(f"{path} is damaged: {reason}. Copy it again, or record it again.")


def truncated(path: Path) -> NsysanError:
    return NsysanError(
        f"{path} is truncated. Copy it again, or let the profiler finish writing it."
    )


def past_limit(path: Path, reason: str) -> NsysanError:
    return NsysanError(
        f"{path} is past a limit: {reason}. Check that it is a PyTorch Profiler trace; "
        "if it is, record fewer steps, without record_shapes and with_stack."
    )


def check_whole(path: Path) -> int:
    """The unpacked size. Finds a bomb or a cut-off file now: parsing is many times slower."""
    if (size := path.stat().st_size) > MAX_JSON_BYTES:
        raise _too_large(path)
    with path.open("rb") as file:
        packed = file.read(2) == GZIP_MAGIC
        file.seek(max(0, size - _PIECE))
        tail, unpacked = b"", 0
        for piece in pieces(path) if packed else [file.read()]:
            tail = piece.rstrip(b" \t\r\n\0")[-1:] or tail
            unpacked += len(piece)
    if tail not in (b"}", b"]", b""):
        raise truncated(path)
    return unpacked if packed else size


def utf8_pieces(path: Path) -> Iterator[bytes]:
    """Kineto writes names as the bytes it was given, so invalid ones are replaced."""
    decoder = None
    for piece in pieces(path):
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(piece))("replace")
        yield decoder.decode(piece).encode()


def pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
        size = 0
        try:
            while piece := source.read(_PIECE):
                size += len(piece)
                if size > MAX_JSON_BYTES:
                    raise _too_large(path)
                if size > max(_ALWAYS_INFLATED, MAX_GZIP_RATIO * file.tell()):
                    raise NsysanError(
                        f"{path} is past a limit: it unpacks to over {MAX_GZIP_RATIO} times its "
                        "size. If you trust it, unpack it with gunzip and open the result."
                    )
                yield piece
        except EOFError as error:
            raise truncated(path) from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise damaged(path, f"it cannot be unpacked ({error})") from error


def _too_large(path: Path) -> NsysanError:
    return past_limit(path, f"it holds over {MAX_JSON_BYTES // 2**30} GiB of JSON")
