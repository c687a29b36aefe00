"""Keep torch.compile from taking the hook's frames for the program's after a graph break."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_made_later: list[CodeType] = []
_skip = _made_later.append


def hide(code: CodeType) -> None:
    """Code that the hook makes as it runs."""
    _skip(code)


def hide_hook(dynamo: Any) -> None:
    global _skip
    _skip = dynamo.eval_frame.skip_code
    for code in _made_later:
        _skip(code)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == __name__.partition(".")[0]:
            for code in _codes(vars(module), name):
                _skip(code)


def _codes(namespace: Any, module: str) -> Iterator[CodeType]:
    for value in list(namespace.values()):
        if getattr(value, "__module__", None) != module:
            continue
        for member in vars(value).values() if isinstance(value, type) else [value]:
            if isinstance(member, FunctionType) and member.__module__ == module:
                yield from _with_inner(member.__code__)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
