"""Send the writes that the kernel refuses to the shadow, and let the program read them back.

This only keeps a trial going. A write that it misses fails, and harms nothing.
"""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from .shadow import Shadow, takes_writes

# Of a read-only mount, of one that is a single file, of Landlock, and of an overlay for a file
# whose owner it cannot name.
_REFUSALS = (errno.EROFS, errno.EBUSY, errno.EACCES, errno.EOVERFLOW)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MOST_NOTED = 1000
_READ, _REPLACE, _UPDATE = "read", "replace", "update"
#: Functions that open a file in compiled code: the argument with its path, and what they do to it.
NATIVE = {
    "torch.serialization": {"save": (1, "f", _REPLACE), "load": (0, "f", _READ)},
    "torch.jit._serialization": {"save": (1, "f", _REPLACE), "load": (0, "f", _READ)},
    "safetensors": {
        "serialize_file": (1, "filename", _REPLACE),
        "safe_open": (0, "filename", _READ),
    },
    "sqlite3.dbapi2": {"connect": (0, "database", _UPDATE)},
    "cv2": {"imwrite": (0, "filename", _REPLACE), "imread": (0, "filename", _READ)},
    "pyarrow": {"memory_map": (0, "path", _READ)},
}

_shadow: Shadow


class _StandIn:
    """Unlike a function, and like the built-in that it replaces, it does not become a method."""

    __name__: str
    __call__: Callable[..., Any]

    def __init__(self, call: Callable[..., Any], original: Any, owner: Any) -> None:
        functools.update_wrapper(self, original, updated=())
        self.__module__ = owner.__name__
        self.__class__ = type("builtin", (_StandIn,), {"__call__": staticmethod(call)})

    def __reduce__(self) -> str:
        return self.__name__


def install(run: str) -> None:
    global _shadow
    _shadow = Shadow(run)
    for name in ("stat", "access", "statvfs", "listxattr", "getxattr"):
        _replace(os, name, _reading, True)
    for name in ("lstat", "readlink"):
        _replace(os, name, _reading, False)
    for name in ("chmod", "chown", "utime", "truncate", "setxattr"):
        _replace(os, name, _changing)
    for name in ("unlink", "remove", "rmdir"):
        _replace(os, name, _removing)
    for name in ("rename", "replace"):
        _replace(os, name, _renaming)
    for name, make in _OTHERS.items():
        _replace(os, name, make)
    _replace(io, "open", _opening_object)
    if os.path.exists(listed := os.path.join(run, "read")):
        _replace(io, "open", _noting, listed)
    vars(builtins)["open"] = io.open


def patch_native(module: ModuleType) -> None:
    for name, (position, keyword, use) in NATIVE[module.__name__].items():
        original = getattr(module, name, None)
        if original is not None and not isinstance(original, _StandIn):
            _replace(module, name, _native, position, keyword, use)


def _replace(owner: Any, name: str, make: Callable[..., Any], *more: object) -> None:
    original = getattr(owner, name)
    stand_in = _StandIn(make(original, *more), original, owner)
    setattr(owner, name, stand_in)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(stand_in)


def _spelled(path: Any, folder: int | None = None) -> str | None:
    """None for what is not a path."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not (text := os.fsdecode(path)):
        return None
    return text if folder is None else os.path.join(_opened_as(folder), text)


def _opened_as(descriptor: int) -> str:
    return _shadow.shown(os.readlink(f"/proc/self/fd/{descriptor}"))


def _resolved(path: Any, folder: int | None, last_link: bool) -> str | None:
    """None if the shadow has no bearing on it."""
    text = _spelled(path, folder) if _shadow.stamp[0] else None
    if text is None or _shadow.is_plain(text):
        return None
    return _shadow.resolve(text, last_link=last_link)


def _write(
    call: Callable[[Any], Any],
    path: Any,
    folder: int | None,
    *,
    last_link: bool,
    content: bool = False,
) -> tuple[Any, str | None]:
    """The call's result, and the resolved path if it went to the shadow."""
    real = _resolved(path, folder, last_link)
    if real is None or not _shadow.holds(real):
        try:
            return call(real or path), None
        except OSError as error:
            if error.errno not in _REFUSALS or (text := _spelled(path, folder)) is None:
                raise
            real = _shadow.resolve(text, last_link=last_link)
            if real.startswith(("/proc/", "/sys/", "/dev/")) and not real.startswith("/dev/shm/"):
                raise
            if real != (link := _shadow.resolve(text, last_link=False)):
                _shadow.copy(os.path.dirname(link), content=False)  # so that it is not plain
    return call(_shadow.copy(real, content=content)), real


def _reading(original: Any, last_link: bool) -> Any:
    stamp = _shadow.stamp

    def call(path: Any = None, *args: Any, **kwargs: Any) -> Any:
        if stamp[0]:
            follows = kwargs.get("follow_symlinks", last_link)
            if real := _resolved(path, kwargs.get("dir_fd"), follows):
                path = _shadow.source(real)
        return original(path, *args, **kwargs)

    return call


def _changing(original: Any) -> Any:
    def call(path: Any, *args: Any, **kwargs: Any) -> None:
        folder, follows = kwargs.get("dir_fd"), kwargs.get("follow_symlinks", True)
        _write(
            lambda at: original(at, *args, **kwargs), path, folder, last_link=follows, content=True
        )

    return call


def _removing(original: Any) -> Any:
    def call(path: Any, *, dir_fd: int | None = None) -> None:
        def remove(at: Any) -> None:
            shadowed = original.__name__ == "rmdir" and _resolved(at, dir_fd, False)
            if shadowed and not os.path.islink(shadowed) and _shadow.names(shadowed):
                raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
            original(at, dir_fd=dir_fd)

        if real := _write(remove, path, dir_fd, last_link=False)[1]:
            _shadow.hide(real)

    return call


def _making(original: Any) -> Any:
    def call(path: Any, *args: Any, **kwargs: Any) -> None:
        folder = kwargs.get("dir_fd")
        if _write(lambda at: original(at, *args, **kwargs), path, folder, last_link=False)[1]:
            _shadow.changed()

    return call


def _linking(original: Any) -> Any:
    def call(src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        _making(lambda at, **more: original(src, at, *args, **more))(dst, **kwargs)

    return call


def _hard_linking(original: Any) -> Any:
    def call(src: Any, dst: Any, **kwargs: Any) -> None:
        if not _tried(original, src, dst, kwargs):
            import shutil

            os.close(os.open(dst, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            shutil.copy2(src, dst)

    return call


def _renaming(original: Any) -> Any:
    def call(src: Any, dst: Any, **kwargs: Any) -> None:
        if _tried(original, src, dst, kwargs):
            return
        old, new = (
            _shadow.resolve(_spelled(path, kwargs.get(folder)) or "", last_link=False)
            for path, folder in ((src, "src_dir_fd"), (dst, "dst_dir_fd"))
        )
        is_folder = stat.S_ISDIR(os.lstat(old).st_mode)
        if old == new:
            return
        if is_folder and os.path.lexists(new):
            os.rmdir(new)  # which fails unless it is an empty folder
        if _shadow.source(old) != old:
            original(_shadow.source(old), _shadow.copy(new, content=False))
            _shadow.hide(old)
            _shadow.hide(new)
        else:
            _move(old, new, is_folder=is_folder)

    return call


def _tried(original: Any, src: Any, dst: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the kernel did it. An overlay cannot move what was there before it."""
    ends = (src, kwargs.get("src_dir_fd")), (dst, kwargs.get("dst_dir_fd"))
    if any((real := _resolved(*end, False)) and _shadow.holds(real) for end in ends):
        return False
    try:
        original(src, dst, **kwargs)
    except OSError as error:
        if error.errno not in (*_REFUSALS, errno.EXDEV):
            raise
        return False
    return True


def _move(old: str, new: str, *, is_folder: bool) -> None:
    import shutil

    if is_folder:
        shutil.copytree(old, new, symlinks=True)
        shutil.rmtree(old)
        return
    if os.path.lexists(new):
        os.unlink(new)
    shutil.copy2(old, new, follow_symlinks=False)
    os.unlink(old)


def _opening(original: Any) -> Any:
    def call(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        follows = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        if not flags & _WRITING:
            real = _resolved(path, dir_fd, follows)
            return original(_shadow.source(real) if real else path, flags, mode, dir_fd=dir_fd)
        opener = functools.partial(original, flags=flags, mode=mode, dir_fd=dir_fd)
        return _write(opener, path, dir_fd, last_link=follows, content=not flags & os.O_TRUNC)[0]

    return call


def _opening_object(original: Any) -> Any:
    stamp, is_plain = _shadow.stamp, _shadow.is_plain

    def opener(path: Any, flags: int) -> int:
        return os.open(path, flags, 0o666)

    def call(file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        if mode in ("rb", "r") and (not stamp[0] or (type(file) is str and is_plain(file))):
            return original(file, mode, *args, **kwargs)
        if len(args) < 6 and kwargs.get("opener") is None:
            kwargs["opener"] = opener
        return original(file, mode, *args, **kwargs)

    return call


def _noting(original: Any, listed: str) -> Any:
    """For isolation/samples.py."""
    room = iter(range(_MOST_NOTED))

    def call(file: Any, *args: Any, **kwargs: Any) -> Any:
        if (path := _spelled(file)) and next(room, None) is not None:
            with suppress(OSError), io.FileIO(listed, "a") as notes:
                notes.write(os.fsencode(os.path.abspath(path)) + b"\0")
        return original(file, *args, **kwargs)

    return call


class _Entry:
    """A DirEntry of a folder that is shadowed."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)
        self._folder = folder if isinstance(folder, int) else None

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._folder, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: Callable[[int], bool], follows: bool) -> bool:
        try:
            return kind(self.stat(follow_symlinks=follows).st_mode)
        except FileNotFoundError:
            return False


class _Entries:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __iter__(self) -> _Entries:
        return self

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _names_in(path: Any) -> list[Any] | None:
    if not _shadow.stamp[0]:
        return None
    text = _opened_as(path) if isinstance(path, int) else _spelled(path)
    if text is None or (real := _resolved(text + "/.", None, True)) is None:
        return None
    names = _shadow.names(real)
    return list(map(os.fsencode, names)) if isinstance(path, bytes) else names


def _listing(original: Any) -> Any:
    def call(path: Any = None) -> Any:
        names = _names_in("." if path is None else path)
        return original(path) if names is None else names

    return call


def _scanning(original: Any) -> Any:
    def call(path: Any = None) -> Any:
        names = _names_in(folder := "." if path is None else path)
        return original(path) if names is None else _Entries(_Entry(folder, n) for n in names)

    return call


def _entering(original: Any) -> Any:
    def call(path: Any) -> None:
        _reading(original, True)(path)
        _shadow.plain = {}

    return call


def _native(original: Any, position: int, keyword: str, use: str) -> Any:
    def place(path: Any) -> Any:
        text = _spelled(path)
        if text is None or text.startswith((":memory:", "file:", "/dev/null")):
            return path
        if use == _READ:
            real = _resolved(text, None, True)
            return path if real is None else _shadow.source(real)
        real = _shadow.resolve(text)
        if not _shadow.holds(real) and takes_writes(os.path.dirname(real)):
            return path
        if not os.path.isdir(os.path.dirname(real)):
            return path  # for the library's own error
        _shadow.copy(os.path.dirname(_shadow.resolve(text, last_link=False)), content=False)
        return _shadow.copy(real, content=use == _UPDATE)

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], place(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = place(kwargs[keyword])
        return original(*args, **kwargs)

    return call


_OTHERS: dict[str, Callable[[Any], Any]] = {
    "open": _opening,
    "mkdir": _making,
    "mkfifo": _making,
    "symlink": _linking,
    "link": _hard_linking,
    "listdir": _listing,
    "scandir": _scanning,
    "chdir": _entering,
    "getcwd": lambda original: lambda: _shadow.shown(original()),
}
