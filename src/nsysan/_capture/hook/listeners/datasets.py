"""Look into a data set for what does not survive being copied into workers."""

from __future__ import annotations

import io
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

_MOST, _ITEMS, _SMALL_BYTES = 2000, 16, 1 << 22
_PLAIN = (int, float, str, bytes, type(None))
# By package and class. Forked workers would share the first kind, and repeat the second.
_HELD = {
    "an open connection": "sqlite3.Connection sqlite3.Cursor socket.socket h5py.File h5py.Dataset",
    "a random generator": "random.Random numpy.Generator numpy.RandomState torch.Generator",
}


def contents(dataset: Any) -> dict[str, Any]:
    """By an expression for each: attributes, those of its class, and the globals that it reads."""
    found: dict[str, Any] = {}
    todo, seen = deque([("dataset", dataset)]), set()
    while todo and len(found) < _MOST:
        name, value = todo.popleft()
        if isinstance(value, _PLAIN) or id(value) not in seen:
            found[name] = value
            seen.add(id(value))
            with suppress(Exception):  # The program's objects may refuse anything.
                todo.extend(_parts(name, value))
    return found


def held(inside: dict[str, Any]) -> str | None:
    for name, value in inside.items():
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        what = next((what for what, kinds in _HELD.items() if kind in kinds.split()), None)
        what = "a generator" if type(value) is GeneratorType else what
        with suppress(OSError, ValueError):  # in memory, or closed
            is_file = issubclass(type(value), io.IOBase) and value.fileno() > 2 and value.readable()
            what = "an open file" if is_file else what
        if what:
            return f"{what}, `{name}`"
    return None


def state(inside: dict[str, Any]) -> dict[str, object]:
    """What is None may be opened in each worker, as is the custom, and so is left out."""
    return {name: _state(value) for name, value in inside.items() if value is not None}


def _state(value: Any) -> object:
    with suppress(Exception):
        if isinstance(value, _PLAIN):
            return repr(value)[:100]
        if isinstance(value, (dict, list, set, deque)):
            return len(value)
        if hasattr(type(value), "cache_info"):
            return value.cache_info().currsize
        if type(value).__name__ == "ndarray" and value.nbytes < _SMALL_BYTES:
            return zlib.crc32(value.tobytes())
        return value._version if type(value).__name__ == "Tensor" else None
    return None


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        # A key is the program's data, so it is not named.
        yield from ((f"{name}[{n}]", each) for n, (_, each) in enumerate(islice(items, _ITEMS)))
    elif isinstance(value, FunctionType):
        if "-packages/" in value.__code__.co_filename:  # A library's globals are its own business.
            return
        used = (each for each in value.__code__.co_names if each in value.__globals__)
        yield from ((each, value.__globals__[each]) for each in used)
    elif not isinstance(value, (type, ModuleType)) and not kind.__module__.startswith("logging"):
        own = [each for each in kind.__mro__[::-1] if each.__module__.split(".")[0] != "torch"]
        members = {key: each for cls in own for key, each in vars(cls).items()}
        for key, each in {**members, **getattr(value, "__dict__", {})}.items():
            reads = key in ("__getitem__", "__call__") or key in getattr(value, "__dict__", {})
            if reads or not (key.startswith("__") or isinstance(each, FunctionType)):
                yield f"{name}.{key}", each
