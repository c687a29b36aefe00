"""The cache's folder. No trouble with it is an error: the work is just done again.

Entries appear by renaming and never change, so runs need no lock.
"""

import hashlib
import os
import re
import secrets
import shutil
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from nsysan._session.cache.packing import pack, unpack, write

_SAMPLE = 2**20
MAX_BYTES = 4 * 10**9
MAX_FILES = 2000
_IN_BACKGROUND_FROM = 2**25
_LEAVE_FREE = 10**9  # of the disk
_ABANDONED_AFTER_S = 3600
_OURS = re.compile(r"[0-9a-f]{32}\.(entry|sqlite|partial)")


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii((_code(), parts)).encode()).hexdigest()[:32]


def fingerprint(path: Path) -> str:
    """Tells one version of a file from another without reading all of it.

    Modification times can be set back, but change times cannot. Where those are coarse, the two
    ends still hold SQLite's change counter and gzip's checksum, and all of a small file.
    """
    log = Path(f"{path.resolve()}-wal")
    digest = hashlib.sha256()
    for part in (path, log) if log.is_file() else (path,):
        with part.open("rb") as file:
            status = os.fstat(file.fileno())
            times = status.st_mtime_ns, status.st_ctime_ns
            digest.update(repr((status.st_dev, status.st_ino, status.st_size, times)).encode())
            digest.update(file.read(_SAMPLE))
            file.seek(max(_SAMPLE, status.st_size - _SAMPLE))
            digest.update(file.read(_SAMPLE))
    return digest.hexdigest()


@cache
def _code() -> str:
    """The version number would miss an install from git, or an edit."""
    digest = hashlib.sha256()
    for folder, inner, names in os.walk(Path(__file__).parents[2]):  # `rglob` is slow
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith("."):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def folder() -> Path:
    return platformdirs.user_cache_path("nsysan")


def get(key: str) -> Any:
    """The value, or None."""
    with suppress(OSError, ValueError):
        with (path := folder() / f"{key}.entry").open("rb") as file:
            stored_key, value = unpack(file)
        if stored_key == key:
            _mark_used(path)
            return value
    return None


def put(key: str, value: object) -> None:
    """A large entry is written while the analysis goes on. Python waits for it before it exits."""
    pieces = pack((key, value))

    def fill(draft: Path) -> None:
        with draft.open("wb") as file:
            write(pieces, file)

    job = (f"{key}.entry", size := sum(map(len, pieces)), fill)
    if size < _IN_BACKGROUND_FROM:
        _add(*job)
    else:
        threading.Thread(target=_add, args=job, daemon=False).start()


def get_export(key: str) -> Path | None:
    """SQLite has no checksum of its own, so an entry beside the export holds one."""
    with suppress(OSError):
        path, checksum = folder() / f"{key}.sqlite", get(key)
        if checksum is not None and checksum == _checksum(path):
            _mark_used(path)
            return path
    return None


def put_export(key: str, export: Path) -> None:
    """May move the file."""
    with suppress(OSError):
        checksum = _checksum(export)
        if _add(f"{key}.sqlite", export.stat().st_size, lambda draft: shutil.move(export, draft)):
            put(key, checksum)


def _add(name: str, size: int, fill: Callable[[Path], object]) -> bool:
    if size > MAX_BYTES // 2:  # it would push out what belongs with it
        return False
    with suppress(OSError):
        # Private, since an export holds paths, names and the program's output.
        (home := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(home, size)
        if shutil.disk_usage(home).free - size < _LEAVE_FREE:
            return False
        draft = home / f"{secrets.token_hex(16)}.partial"
        try:
            fill(draft)
            os.replace(draft, home / name)
        finally:
            draft.unlink(missing_ok=True)
        _mark_used(home / name)
        return True
    return False


def _make_room(home: Path, size: int) -> None:
    """Delete what was used longest ago, and the drafts of runs that were killed."""
    found = []
    for name in filter(_OURS.fullmatch, os.listdir(home)):
        with suppress(OSError):  # another run may be at the same job
            status = os.stat(os.path.join(home, name))
            found.append((status.st_mtime_ns, status.st_size, name))
    for count, (used, length, name) in enumerate(sorted(found, reverse=True), 2):
        size += length
        if name.endswith(".partial"):
            unwanted = time.time() - used / 1e9 > _ABANDONED_AFTER_S
        else:
            unwanted = size > MAX_BYTES or count > MAX_FILES
        if unwanted:
            with suppress(OSError):
                (home / name).unlink()


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
