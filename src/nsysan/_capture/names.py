"""Put files in place under names that cost nobody theirs.

A name is chosen as the file is written, since a job may make any file while it runs.
"""

import glob
import itertools
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic, is_page

TORCH_ENDING = ".pt.trace.json"
RECORDING = (".nsys-rep", ".qdstrm", ".sqlite", ".html", TORCH_ENDING)
TUNING = (".patch", ".tune.html")
_Version = tuple[int, int, int]


def with_ending(stem: Path, ending: str) -> Path:
    """Unlike `with_suffix`, keeps the dots in a name."""
    return stem.with_name(stem.name + ending)


class Outputs:
    """What one command writes. Make it before the job starts."""

    def __init__(self, folder: Path, endings: tuple[str, ...], *, force: bool) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise NsysanError(
                f"Cannot write in {folder}: {error.strerror}. Choose another folder with -o."
            ) from error
        self.folder, self._endings, self._force = folder, endings, force
        self._ending = rf"(\.rank\d+)?({'|'.join(map(re.escape, endings))})"
        self._written: dict[Path, _Version | None] = {}
        #: Of earlier runs, which --force gives up.
        self._earlier: dict[Path, _Version | None] = {}

    def expect(self, name: str) -> None:
        """With --force, note what an earlier run of nsysan left under this name."""
        stem = glob.escape(name)
        patterns = (f"{stem}.*", f"{stem}-[0-9]*.*", f"{stem}/run-*", f"{stem}-[0-9]*/run-*")
        for pattern in patterns if self._force else ():
            for file in self.folder.glob(pattern):
                if file.name.endswith(self._endings) and _is_nsysans(file):
                    self._earlier[file] = _version(file)

    def has(self, file: Path) -> bool:
        """Whether it is still as it was written."""
        return file in self._written and self._written[file] == _version(file)

    def place(self, stem: Path, files: Mapping[str, Path]) -> Path:
        """Copy files, by their endings, to `stem` or else `stem-2` and so on. Returns that."""
        for each in _numbered(stem):
            if not all(map(self._is_free, self._names(each))):
                continue
            placed: list[Path] = []
            try:
                for ending, source in files.items():
                    self._copy(source, target := with_ending(each, ending))
                    placed.append(target)
            except (FileExistsError, NsysanError) as error:
                for target in placed:
                    target.unlink(missing_ok=True)
                if isinstance(error, NsysanError):
                    raise
            else:  # Only now may --force cost the earlier run its files.
                self._give_up(each.parent, re.escape(each.name))
                return each
        raise AssertionError

    def withdraw(self, files: list[Path]) -> None:
        for file in filter(self.has, files):
            file.unlink()

    def repeats(self, name: str) -> Path:
        """A folder for the runs of --repeat: a new one, unless --force is given."""
        for each in _numbered(self.folder / name):
            if each not in self._written and self._is_free(with_ending(each, ".html")):
                with suppress(FileExistsError):
                    each.mkdir(parents=True, exist_ok=self._force)
                    self._written[each] = None
                    return each
        raise AssertionError

    def give_up_repeats(self, folder: Path) -> None:
        self._give_up(folder, r"run-\d+")
        self._give_up(folder.parent, re.escape(folder.name), r"\.html")

    def free(self, stem: Path, ending: str) -> Path:
        """The name for a file that another part of nsysan writes, which then calls `wrote`."""
        return next(filter(self._is_free, (with_ending(each, ending) for each in _numbered(stem))))

    def wrote(self, file: Path) -> None:
        self._earlier.pop(file, None)
        self._written[file] = _version(file)

    def _names(self, stem: Path) -> list[Path]:
        return [with_ending(stem, ending) for ending in self._endings]

    def _is_free(self, file: Path) -> bool:
        return _version(file) in (None, self._earlier.get(file))

    def _copy(self, source: Path, target: Path) -> None:
        with atomic(
            target, replace=_version(target) is not None and self._is_free(target)
        ) as draft:
            try:
                os.link(source, draft)  # needs no room
            except OSError:
                draft.touch(source.stat().st_mode & 0o777)
                shutil.copyfile(source, draft)
        self.wrote(target)

    def _give_up(self, folder: Path, name: str, ending: str | None = None) -> None:
        for file in list(self._earlier):
            named = re.fullmatch(name + (ending or self._ending), file.name)
            if named and file.parent == folder and self._is_free(file):
                file.unlink(missing_ok=True)


def _numbered(stem: Path) -> Iterator[Path]:
    yield stem
    yield from (with_ending(stem, f"-{number}") for number in itertools.count(2))


def _version(file: Path) -> _Version | None:
    with suppress(OSError):
        status = file.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _is_nsysans(file: Path) -> bool:
    """A page, a database or a patch may well be the user's own."""
    if not file.is_file():
        return False
    if file.suffix == ".sqlite":
        uri = f"{file.absolute().as_uri()}?mode=ro&immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("SELECT id, value FROM StringIds LIMIT 0")
            return True
        return False
    if file.suffix in (".html", ".patch"):
        return is_page(file.with_suffix(".tune.html") if file.suffix == ".patch" else file)
    return True
