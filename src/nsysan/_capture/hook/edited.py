"""Run edited sources under the names of the files on disk. Not every trial has an overlay."""

from __future__ import annotations

import linecache
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType
from typing import Any

_sources: dict[str, bytes] = {}
#: The edited files that this process has run.
loaded: set[str] = set()


def install(sources: dict[str, str]) -> None:
    if not sources:
        return
    _sources.update({path: text.encode("latin-1") for path, text in sources.items()})
    from_disk = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        edited = os.path.realpath(self.path) in _sources
        return _compile(self.path) if edited else from_disk(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path_hooks.insert(0, _Script)
    sys.meta_path.append(_NewFile())


def _compile(path: str) -> CodeType:
    real = os.path.realpath(path)
    source = _sources[real]
    loaded.add(real)
    # TorchScript and tracebacks read lines from here. An entry without a time is never dropped.
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
    return compile(source, path, "exec", dont_inherit=True)


class _NewFile:
    """Finds a module that only the patch has."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        files = (os.path.join(each, name.rpartition(".")[2] + ".py") for each in path or sys.path)
        found = next((each for each in files if os.path.realpath(each) in _sources), None)
        return spec_from_file_location(name, found) if found else None


class _Script:
    """Python asks the path hooks whether its script is an archive, and then runs its `__main__`."""

    def __init__(self, path: str) -> None:
        if os.path.realpath(path) not in _sources:
            raise ImportError(path)
        self._path = path

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, origin=self._path) if name == "__main__" else None

    def get_code(self, name: str) -> CodeType:
        call = f"__import__('sys').modules[{__name__!r}].run_script(globals(), {self._path!r})"
        return compile(call, "<nsysan>", "exec")


def run_script(namespace: dict[str, Any], path: str) -> None:
    """As `python SCRIPT` would have it."""
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __spec__=None, __package__=None, __loader__=loader)
    exec(_compile(path), namespace)
