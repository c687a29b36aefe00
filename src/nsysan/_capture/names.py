"""Choose output names that cost no earlier run its files."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsysan._base.errors import NsysanError

TORCH_ENDING = ".pt.trace.json"
ENDINGS = (".nsys-rep", ".qdstrm", ".sqlite", ".html", TORCH_ENDING)
_ENDING = rf"(\.rank\d+{re.escape(TORCH_ENDING)}|{'|'.join(map(re.escape, ENDINGS))})"


def with_ending(stem: Path, ending: str) -> Path:
    """Unlike `with_suffix`, keeps the dots in a name."""
    return stem.with_name(stem.name + ending)


@contextmanager
def reserve(folder: Path, name: str, *, force: bool, repeats: bool = False) -> Iterator[Path]:
    """Yield `name`, or `name-2` and so on, held against every other run until the block ends."""
    import fcntl

    for number in itertools.count(1):
        stem = folder / (name if number == 1 else f"{name}-{number}")
        marker = folder / f".{stem.name}.nsysan-lock"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(marker, os.O_WRONLY | os.O_CREAT, 0o666)
        except OSError as error:
            raise NsysanError(
                f"Cannot write in {folder}: {error.strerror}. Choose another folder with -o."
            ) from error
        try:
            # Some cluster file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            continue
        except OSError:
            pass
        try:
            if _usable(stem, force=force, repeats=repeats):
                yield stem
                return
        finally:
            with suppress(OSError):  # The job may have done anything to the folder.
                marker.unlink()
            os.close(lock)


def remove_run(stem: Path, *, but: list[Path]) -> None:
    _remove(stem.parent, re.escape(stem.name), but)


def remove_repeats(folder: Path, *, but: list[Path]) -> None:
    """Only what `profile --repeat` wrote there."""
    _remove(folder, r"run-\d+", but)


def _remove(folder: Path, name: str, but: list[Path]) -> None:
    for file in list(folder.iterdir()):
        if re.fullmatch(name + _ENDING, file.name) and file not in but:
            file.unlink(missing_ok=True)


def _usable(stem: Path, *, force: bool, repeats: bool) -> bool:
    if repeats and os.path.lexists(stem) and not (force and stem.is_dir()):
        return False
    files = [with_ending(stem, ending) for ending in ENDINGS]
    return not any(map(os.path.isdir if force else os.path.lexists, files))
