"""All that a step's Python reads, which a CUDA graph holds as it was at its capture."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from functools import partial
from operator import is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

_MOST_ITEMS = 1000  # of a list or dict, beyond which only its length is watched
_OF_A_MODULE = "forward", "__call__", "training", "_modules", "_parameters", "_buffers"


class Surroundings:
    """Follows the names in the code of `roots`: globals, closures, attributes and models."""

    def __init__(self, *roots: object) -> None:
        self._entries: list[tuple[Any, object]] = []  # a dict's `get`, and a key
        self._values: list[object] = []  # that they gave
        self._cells: list[tuple[Any, object]] = []
        self.tensors: list[torch.Tensor] = []
        self._sized: list[Any] = []
        self._names, self._seen = set(_OF_A_MODULE), dict[int, object]()
        self._holders: list[tuple[Any, set[str]]] = []  # with the names that were followed
        todo = list(roots)
        while todo:  # A name that turns up late may lead on from an object that was met early.
            while todo:
                if id(value := todo.pop()) not in self._seen:
                    self._seen[id(value)] = value
                    todo += self._parts(value)
            todo = [part for holder in self._holders for part in self._attributes(*holder)]
        self._state, self._draws = self._read(), _host_draws()
        self._gradients = [(each, each.grad) for each in self.tensors if each.is_leaf]

    def hold(self) -> bool:
        now = [get(key) for get, key in self._entries]
        return (
            (all(map(is_, now, self._values)) or all(map(_same, now, self._values)))
            and all(_same(cell.cell_contents, value) for cell, value in self._cells)
            and self._read() == self._state
        )

    def keep_gradients(self) -> bool:
        return all(weight.grad is gradient for weight, gradient in self._gradients)

    def were_left_alone(self) -> bool:
        return self.hold() and _host_draws() == self._draws

    def _read(self) -> object:
        memory = [(tensor.data_ptr(), tensor.requires_grad) for tensor in self.tensors]
        # A replay neither reads nor writes what lies on the host.
        versions = [e._version for e in self.tensors if not (e.is_cuda or e.is_inference())]
        short = (each for each in self._sized if type(each) is list and len(each) <= _MOST_ITEMS)
        return memory, versions, [*map(len, self._sized)], [[*map(id, each)] for each in short]

    def _parts(self, value: Any) -> list[object]:
        if isinstance(value, torch.Tensor):
            self.tensors += [value] * (value.layout == torch.strided)
        elif isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        elif isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        elif isinstance(value, FunctionType):
            return self._read_by(value)
        elif isinstance(value, (dict, list, tuple)):
            self._sized += [value] * bool(len(value) or type(value) is list)
            if len(value) <= _MOST_ITEMS:
                return self._watch(value, value) if isinstance(value, dict) else list(value)
        elif isinstance(value, ModuleType):
            self._holders += [(value, set())] * _is_own(vars(value).get("__file__"))
        elif hasattr(value, "__dict__") and not isinstance(value, torch.optim.Optimizer):
            self._holders.append((value, set()))
        return []

    def _read_by(self, function: FunctionType) -> list[object]:
        self._names |= (names := set(_names_in(function.__code__)))
        wrapped = [vars(function).get("__wrapped__")]
        if not _is_own(function.__code__.co_filename):
            return wrapped
        cells = [cell for cell in function.__closure__ or () if cell != CellType()]  # not empty
        self._cells += [(cell, cell.cell_contents) for cell in cells]
        read = self._watch(function.__globals__, names)
        return [*wrapped, *read, *(cell.cell_contents for cell in cells)]

    def _attributes(self, holder: Any, followed: set[str]) -> list[object]:
        new = self._names - followed
        followed |= new
        found = self._watch(vars(holder), new)
        for kind in type(holder).__mro__:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if _is_own(file):
                found += self._watch(vars(kind), new)
            elif "forward" in new and isinstance(holder, torch.nn.Module):
                found.append(vars(kind).get("forward"))
        return found

    def _watch(self, place: Any, keys: Any) -> list[object]:
        keys = [key for key in keys if key in place]
        values = [place[key] for key in keys]
        self._entries += [(place.get, key) for key in keys]
        self._values += values
        return values


def _same(now: object, then: object) -> bool:
    return now is then or (isinstance(then, (int, float, str)) and (now == then) is True)


def _is_own(file: str | None) -> bool:
    """The program's, and not a library's."""
    standard = random.__file__.rpartition("/")[0]
    return file is not None and "-packages/" not in file and not file.startswith(standard)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _host_draws() -> object:
    numpy = sys.modules.get("numpy")
    theirs = numpy and [numpy.asarray(part).tolist() for part in numpy.random.get_state()]
    return random.getstate(), torch.get_rng_state().tolist(), theirs
