"""Names for entries, which change with the trace and with nsysan's own code."""

import hashlib
import os
from functools import cache
from pathlib import Path

_SAMPLE = 2**20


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
