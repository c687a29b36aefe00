"""Find the user's own file and line behind a call."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from .facts import Line

USER, LIBRARY, TORCH, PLUMBING = range(4)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_HOOK = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
# Names, attributes, plain indexes and empty calls: nothing that could hold a literal's text.
_RECEIVER = r"(?<![\w.)\]'\"])[A-Za-z_]\w*(?:\.\w+|\[\w+\]|\(\))*"


class Place(NamedTuple):
    path: str
    line: int
    #: The library line that made the call, if the user's line did not make it directly.
    via: tuple[str, int] | None


class Places:
    def __init__(self, cwd: str, libraries: Iterable[str] = ()) -> None:
        """`libraries` are never the user's own code, even if installed from a checkout."""
        self._cwd, self._libraries = cwd, libraries
        self._owners: dict[str, int] = {}
        self._shown: dict[str, str] = {}

    def here(self, caller: FrameType | None = None) -> Place:
        frame: FrameType | None = caller or sys._getframe(1)
        nearest = library = None
        while frame is not None:
            path = frame.f_code.co_filename
            owner = self._owners.get(path)
            if owner is None:
                owner = self.owner(path)
            if owner == USER:
                return Place(path, frame.f_lineno or 0, library or nearest)
            if owner == LIBRARY and library is None:
                library = (path, frame.f_lineno or 0)
            elif owner == TORCH and nearest is None:
                nearest = (path, frame.f_lineno or 0)
            frame = frame.f_back
        return Place(*(library or nearest or ("", 0)), None)

    def user_frames(self) -> list[FrameType]:
        """Innermost first."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        return [frame for frame in frames if self.is_users(frame.f_code.co_filename)]

    def user_line(self, place: Place | None = None) -> tuple[Line | None, bool]:
        """The nearest line of the user's, and whether it made the call with no library between."""
        place = place or self.here()
        if not self.is_users(place.path):
            return None, False
        return Line(os.path.realpath(place.path), place.line), place.via is None

    def is_users(self, path: str) -> bool:
        return path[:1] not in ("", "<") and self.owner(path) == USER

    def owner(self, path: str) -> int:
        if path not in self._owners:
            self._owners[path] = self._classify(path)
        return self._owners[path]

    def fields(self, place: Place) -> dict[str, object]:
        if not place.path:
            return {}
        fields: dict[str, object] = {"file": self.shown(place.path), "line": place.line}
        if place.via:
            fields["via"] = f"{self.shown(place.via[0])}:{place.via[1]}"
        return fields

    def listed(self, stack: Iterable[tuple[str, str, int]]) -> list[list[object]]:
        """As a mark holds it, without the hook's own frames."""
        return [
            [name, self.shown(path), line, self.owner(path) == USER]
            for name, path, line in stack
            if "/_nsysan_" not in path
        ]

    def shown(self, path: str) -> str:
        """Short, and silent about whose home it is in."""
        if path not in self._shown:
            self._shown[path] = self._shorten(path)
        return self._shown[path]

    def _shorten(self, path: str) -> str:
        if installed := _installed(path, self._libraries):
            return installed
        if path.startswith(_STANDARD):
            return path[len(_STANDARD) :]
        relative = os.path.relpath(os.path.join(self._cwd, path), self._cwd)
        *folders, name = relative.split(os.sep)
        private = {"home", "Users", os.path.basename(os.path.expanduser("~"))}
        shares_root = os.path.commonpath([self._cwd, os.path.join(self._cwd, path)]) != os.sep
        near = shares_root and folders.count("..") <= 1
        return relative if near and private.isdisjoint(folders) else name

    def _classify(self, path: str) -> int:
        if path.startswith(_HOOK) or (path.startswith("<") and path not in ("<string>", "<stdin>")):
            return PLUMBING
        if (_installed(path, self._libraries) or "").startswith(
            "torch/"
        ) or "/torchinductor_" in path:
            return TORCH
        if installed := _installed(path, self._libraries):
            # Under `python -m package`, that package is the user's even if it is installed.
            spec = getattr(sys.modules.get("__main__"), "__spec__", None)
            package = installed.split(os.sep)[0].removesuffix(".py")
            return USER if spec and spec.name.split(".")[0] == package else LIBRARY
        return PLUMBING if path.startswith(_STANDARD) else USER


def _installed(path: str, libraries: Iterable[str]) -> str | None:
    """A library's file, from its package down."""
    if found := _INSTALLED.match(path):
        return path[found.end() :]
    for name in libraries:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
        if file.endswith("/__init__.py") and path.startswith(file.removesuffix("__init__.py")):
            return os.path.relpath(path, os.path.dirname(os.path.dirname(file)))
    return None


def line_of(frame: FrameType) -> Line:
    return Line(os.path.realpath(frame.f_code.co_filename), frame.f_lineno or 0)


def expression(place: Place, method: str, arguments: str) -> str:
    """`loss.item()` if the line shows that beyond doubt, else `.item()`."""
    call = f".{method}({arguments})"
    text = "" if place.via else linecache.getline(place.path, place.line)
    if text.count(f".{method}(") == 1:
        found = re.search(rf"({_RECEIVER})\.{method}\(", text[:500])
        if found and len(found[1]) <= 60:
            return found[1] + call
    return call
