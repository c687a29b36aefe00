"""A copy-on-write layer in plain files, for what a trial writes where the kernel forbids it.

A written file lies under `files`, at its real path. `gone` lists the real paths that were removed.
All the processes of a run share both, and see by `stamp` when a folder or that list has changed.
"""

from __future__ import annotations

import errno
import mmap
import os
import stat

# The calls themselves, which stay as they are when those of `os` are redirected.
from posix import getcwd, listdir, lstat, mkdir, readlink, rmdir, sendfile, symlink, utime
from posix import open as open_file
from posix import stat as follow

_MOST_LINKS, _MOST_REMEMBERED = 40, 100_000


def make_shadow(run: str) -> None:
    os.makedirs(os.path.join(run, "shadow", "files"))
    for name, content in (("gone", b""), ("stamp", bytes(8))):
        with open(os.path.join(run, "shadow", name), "wb") as file:
            file.write(content)


class Shadow:
    """But for `is_plain` and `resolve`, methods take a path as `resolve` gives it."""

    def __init__(self, run: str) -> None:
        self.files = run + "/shadow/files"
        self._list = run + "/shadow/gone"
        with open(run + "/shadow/stamp", "r+b") as file:
            self.stamp = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
        self._seen = 0
        self._gone: set[str] = set()
        #: By folder, as the program spells it. To be cleared when the working folder changes.
        self.plain: dict[str, bool] = {}

    def is_plain(self, path: str) -> bool:
        """Whether nothing in its folder is shadowed. A loader asks this for each sample."""
        if self.stamp[0] != self._seen:
            self._catch_up()
        cut = path.rfind("/") + 1
        plain = self.plain.get(path[:cut])
        if plain is None:
            given = path[:cut] or "."
            folder = self.resolve(given)
            plain = not (_kind(self.files + folder) or self._is_gone(folder))
            plain = plain and _identity(given) == _identity(folder)
            if len(self.plain) < _MOST_REMEMBERED:
                self.plain[path[:cut]] = plain
        return plain and path[cut:] != ".."

    def resolve(self, path: str, *, last_link: bool = True) -> str:
        """Absolute and without links, the shadow's own included."""
        self._catch_up()
        todo = self.shown(os.path.join(getcwd(), path)).rstrip("/").split("/")[::-1]
        done, links = "", 0
        while todo:
            name = todo.pop()
            if name == "..":
                done = done.rpartition("/")[0]
            elif name not in ("", "."):
                source = self.source(f"{done}/{name}")
                # /proc/self/fd holds links that lead to no path.
                if (todo or last_link) and _kind(source) == stat.S_IFLNK and done[:6] != "/proc/":
                    if (links := links + 1) > _MOST_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    target = readlink(source)
                    todo += target.split("/")[::-1]
                    done = "" if target.startswith("/") else done
                else:
                    done = f"{done}/{name}"
        return done or "/"

    def shown(self, path: str) -> str:
        return path[len(self.files) :] if path.startswith(self.files + "/") else path

    def source(self, path: str) -> str:
        """Where to read it. Of a folder that is in both, the real one."""
        copy = self.files + path
        kind = _kind(copy)
        merged = kind == stat.S_IFDIR == _kind(path)
        return copy if (kind and not merged) or self._is_gone(path) else path

    def holds(self, path: str) -> bool:
        """Whether a write to it can only go to the shadow."""
        parent = os.path.dirname(path)
        return self.source(path) != path or self.source(parent) != parent

    def names(self, folder: str) -> list[str]:
        source, copy = self.source(folder), self.files + folder
        found = listdir(source)
        if source != copy:
            found = [name for name in found if os.path.join(folder, name) not in self._gone]
            found += listdir(copy) if _kind(copy) else []
        return list(dict.fromkeys(found))

    def copy(self, path: str, *, content: bool) -> str:
        """Where to change it. What is there comes along, if only as an empty file."""
        parent, copy = os.path.dirname(path), self.files + path
        if not _kind(self.files + parent):
            lstat(self.source(parent))  # It has to exist.
            self.copy(parent, content=False)
        kind = None if _kind(copy) or self._is_gone(path) else _kind(path)
        try:
            if kind == stat.S_IFDIR:
                mkdir(copy)
                self.changed()
            elif kind == stat.S_IFLNK:
                symlink(readlink(path), copy)
            elif kind:
                _copy_file(path, copy, content=content and kind == stat.S_IFREG)
        except FileExistsError:  # Another process was quicker.
            pass
        return copy

    def hide(self, path: str) -> None:
        if _kind(path) and not self._is_gone(path):
            listed = open_file(self._list, os.O_WRONLY | os.O_APPEND)
            os.write(listed, os.fsencode(path) + b"\0")
            os.close(listed)
        self.changed()

    def changed(self) -> None:
        self.stamp[0] = int.from_bytes(os.urandom(7), "big") + 1

    def _catch_up(self) -> None:
        if (stamp := self.stamp[0]) != self._seen:
            listed = open_file(self._list, os.O_RDONLY)
            self._gone = set(os.fsdecode(os.read(listed, os.fstat(listed).st_size)).split("\0"))
            os.close(listed)
            self.plain, self._seen = {}, stamp

    def _is_gone(self, path: str) -> bool:
        while path and path not in self._gone:
            path = path.rpartition("/")[0]
        return bool(path)


def takes_writes(folder: str) -> bool:
    """Only trying tells: `access` knows nothing of Landlock."""
    try:
        mkdir(probe := f"{folder}/.nsysan-{os.urandom(8).hex()}")
    except OSError:
        return False
    rmdir(probe)
    return True


def _kind(path: str) -> int | None:
    try:
        return stat.S_IFMT(lstat(path).st_mode)
    except (OSError, ValueError):
        return None


def _identity(path: str) -> object:
    try:
        return tuple(follow(path))[1:3]
    except (OSError, ValueError):
        return None


def _copy_file(path: str, copy: str, *, content: bool) -> None:
    status = lstat(path)
    target = open_file(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(status.st_mode))
    try:
        if content:
            source = open_file(path, os.O_RDONLY)
            while sendfile(target, source, None, 1 << 30):
                pass
            os.close(source)
            utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    finally:
        os.close(target)
