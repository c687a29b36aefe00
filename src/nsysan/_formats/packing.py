"""The content of a file, whether or not it is packed."""

import sys
import zlib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from nsysan._base import progress
from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._formats.limits import MAX_PACKING_RATIO, MAX_UNPACKED_BYTES, MIB

_ALWAYS_UNPACKED = 64 * MIB
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class Packing(NamedTuple):
    magic: bytes | tuple[bytes, ...]
    ending: str
    program: str
    module: str  # each has an `open`
    error: str  # what it raises, beside OSError


PACKINGS = (
    Packing(b"\x1f\x8b", ".gz", "gzip", "gzip", "BadGzipFile"),
    Packing((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), ".zst", "zstd", _ZSTD, "ZstdError"),
    Packing(b"\xfd7zXZ\0", ".xz", "xz", "lzma", "LZMAError"),
    Packing(b"BZh", ".bz2", "bzip2", "bz2", ""),
)


def packed(*endings: str) -> list[str]:
    return [ending + each.ending for ending in endings for each in PACKINGS]


def packing_of(start: bytes) -> Packing | None:
    return next((each for each in PACKINGS if start.startswith(each.magic)), None)


def pieces(path: Path, size: int, bar: bool = True) -> Iterator[bytes]:
    """Each but the last has `size` bytes."""
    with path.open("rb") as file:
        source, errors = file, (zlib.error, OSError)
        if packing := packing_of(file.peek(8)):
            try:
                module = import_module(packing.module)
            except ImportError as error:  # Python can be built without bz2 and lzma
                raise NsysanError(
                    f"{path} is packed, and this Python has no {packing.module} module. "
                    f"Unpack it with `{packing.program} -dk`."
                ) from error
            source = module.open(file)
            errors += (getattr(module, packing.error, OSError),)  # type: ignore[assignment]
        whole, unpacked, position = path.stat().st_size, 0, 0
        if bar:
            progress.expect(whole)
        try:
            while piece := source.read(size):
                unpacked += len(piece)
                if max(unpacked, whole) > MAX_UNPACKED_BYTES:
                    raise NsysanError(
                        f"{path} is past a limit: it holds over {MAX_UNPACKED_BYTES // 2**30} GiB. "
                        "Record fewer steps."
                    )
                progress.advance(bar * (file.tell() - position))
                position = file.tell()
                if packing and unpacked > max(_ALWAYS_UNPACKED, MAX_PACKING_RATIO * position):
                    raise NsysanError(
                        f"{path} is past a limit: it unpacks to over {MAX_PACKING_RATIO} times its "
                        f"size. If you trust it, run `{packing.program} -dk` and open the result."
                    )
                yield piece
        except EOFError as error:
            raise truncated(path) from error
        except errors as error:
            if getattr(error, "errno", None):  # the disk's fault, not the content's
                raise
            raise NsysanError(
                f"{path} is damaged: it cannot be unpacked ({error}). Copy it again."
            ) from error


def unpack(path: Path, target: Path) -> None:
    with atomic(target) as draft, draft.open("wb") as file:
        file.writelines(pieces(path, MIB))


def truncated(path: Path) -> NsysanError:
    return NsysanError(
        f"{path} is truncated. Copy it again, or let the profiler finish writing it."
    )
