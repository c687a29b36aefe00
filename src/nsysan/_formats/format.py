"""What every format consists of. Each stands beside its reader."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from nsysan._model.events import Events, Profiler


@dataclass(frozen=True)
class Head:
    """The first bytes of a file."""

    path: Path
    size: int
    raw: bytes
    unpacked: bytes  # the same, unless the file is packed


class Ending(NamedTuple):
    text: str
    growth: int = 15  # bytes of memory for each of the file; this many if it is compressed
    telling: bool = True  # else settings and metrics end so too


@dataclass(frozen=True)
class Format:
    profiler: Profiler
    endings: tuple[Ending, ...]  # the quickest to read first
    sniff: Callable[[Head], bool]  # raises if it is one, but damaged
    read: Callable[[Path, tuple[int, int] | None], Events]  # may leave out what is far from a span
    convert: Callable[[Path, Path, str | None], None] | None = None  # to what it reads
    needs_nsys: bool = False  # to convert
    scrub: Callable[[Path, Path], None] | None = None  # copies what it reads, without secrets
    large_bytes: float = math.inf  # a smaller file is read whole, so one cache entry serves all
    rereads_columns: bool = False  # one more column costs little, so it can wait until needed


def late(name: str) -> Callable[..., Any]:
    """A function that is imported when called, so that no format loads another's libraries."""
    return lambda *arguments: resolve_name(f"{__package__}.{name}")(*arguments)
