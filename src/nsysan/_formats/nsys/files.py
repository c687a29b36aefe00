"""How an export is opened."""

import os
from pathlib import Path
from urllib.parse import quote


def has_log(path: Path) -> bool:
    """Whether part of a SQLite database is in its write-ahead log."""
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size > 0
    except OSError:
        return False


def read_only_uri(path: Path) -> str:
    """`immutable` needs no lock or side file, so read-only folders work; but it ignores a log."""
    mode = "mode=ro" if has_log(path) else "mode=ro&immutable=1"
    return f"file:{quote(os.fsencode(path.absolute()))}?{mode}"
