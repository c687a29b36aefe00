"""Catch the Tensor methods that wait for the GPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType, FunctionType, MethodType
from typing import Any

from . import dynamo
from .listeners.capture import CaptureControl
from .marks import Event
from .places import USER, Place
from .runtime import PlainMethod

_READS = {
    "item": ".item()",
    "tolist": ".tolist()",
    "cpu": ".cpu()",
    "nonzero": ".nonzero()",
    "__bool__": "bool(tensor)",
    "__float__": "float(tensor)",
    "__int__": "int(tensor)",
}
Blocks = Callable[[Any, "tuple[Any, ...]", "dict[str, Any]"], bool]


def patch(capture: CaptureControl, event: Callable[[str, Place], Event], inside: set[int]) -> None:
    """`inside`: the threads whose calls are part of another mark."""
    hook = capture.hook
    torch, is_compiling = hook.torch, hook.is_compiling
    push, pop, frame_at = hook.marks.push, hook.marks.pop, sys._getframe
    plain, cuda = (torch.Tensor, torch.nn.Parameter), torch.cuda

    callers: dict[tuple[str, int], Any] = {}

    class Method(PlainMethod):
        def __init__(self, original: Any, stand_in: Any, *, moves: bool) -> None:
            super().__init__(torch, original, stand_in)
            self._moves = moves

        def __get__(self, tensor: Any, owner: type | None = None) -> Any:
            # Adam comes here twice a step for each parameter, so this calls nothing of ours.
            # A run without CUDA has its reads marked too, so that it shows what a GPU run would.
            if type(tensor) in plain and (
                self._moves or tensor.is_cuda or (not cuda._initialized and capture.in_loop)
            ):
                return MethodType(self._stand_in, tensor)
            return self._bind(tensor, owner)

    def moves(tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if kwargs and kwargs.get("non_blocking") is True:
            return False
        target = args[0] if args else kwargs.get("device")
        if isinstance(target, str):
            to_gpu = target[:4] == "cuda"
        elif isinstance(target, torch.device):
            to_gpu = target.type == "cuda"
        elif isinstance(target, int) or type(target) in plain:
            to_gpu = getattr(target, "is_cuda", True)
        else:
            return False
        if to_gpu == tensor.is_cuda:
            return False
        return (len(args) == 1 and not kwargs) or _is_blocking(args[1:], kwargs)

    def uploads(tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return not tensor.is_cuda and _is_blocking(args[1:], kwargs)

    def copies(tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return bool(args) and type(args[0]) in plain and moves(tensor, args, kwargs)

    def method(name: str, call: str, blocks: Blocks | None) -> Method:
        original = getattr(torch.Tensor, name)
        at_line: dict[tuple[str, int], Event] = {}  # of the user's own, direct calls

        def find(tensor: Any, caller: FrameType) -> Event | None:
            place = hook.places.here(caller)
            if hook.places.owner(caller.f_code.co_filename) == USER:
                return at_line.setdefault((place.path, place.line), event(call, place))
            return None if place.via and not blocks and not tensor.is_cuda else event(call, place)

        def stand_in(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not hook.alive or (inside and get_ident() in inside):
                return original(tensor, *args, **kwargs)
            mark, run = None, _call
            try:
                caller = frame_at().f_back or frame_at()
                line = caller.f_code.co_filename, caller.f_lineno
                run = callers.get(line) or callers.setdefault(line, _as_if_from(caller))
                if hook.marking and (blocks is None or blocks(tensor, args, kwargs)):
                    mark = at_line.get(line) or find(tensor, caller)
            except Exception as error:
                hook.fail(error, stand_in)
            if mark is None:
                return run(original, tensor, args, kwargs)
            push(mark)
            try:
                return run(original, tensor, args, kwargs)
            finally:
                pop()

        stand_in.__name__ = name
        return Method(original, stand_in, moves=blocks is not None)

    methods = {name: method(name, call, None) for name, call in _READS.items()}
    for name, blocks in (("to", moves), ("cuda", uploads), ("copy_", copies)):
        methods[name] = method(name, f".{name}(...)", blocks)
    inherited = {name for name in methods if name not in vars(torch.Tensor)}

    def switch(marking: bool) -> None:
        """A method that the program has patched meanwhile is left as the program wants it."""
        for name, ours in methods.items():
            current = vars(torch.Tensor).get(name, ours.original)
            if marking and current is ours.original:
                setattr(torch.Tensor, name, ours)
            elif not marking and current is ours and name in inherited:
                delattr(torch.Tensor, name)
            elif not marking and current is ours:
                setattr(torch.Tensor, name, ours.original)

    capture.on_marking = switch
    switch(True)


_call: Any = lambda method, tensor, args, kwargs: method(tensor, *args, **kwargs)  # noqa: E731


def _as_if_from(caller: FrameType) -> Any:
    """`_call` with the caller's file, line and module, which a warning from C++ is put down to."""
    where = caller.f_code
    code = _call.__code__.replace(
        co_filename=where.co_filename, co_name=where.co_name, co_firstlineno=caller.f_lineno or 1
    )
    dynamo.hide(code)
    return FunctionType(code, caller.f_globals)


def _is_blocking(rest: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    flags = [value for value in rest if isinstance(value, bool)]
    return kwargs.get("non_blocking", flags[0] if flags else False) is not True
