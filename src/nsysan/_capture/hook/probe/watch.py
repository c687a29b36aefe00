"""Patches that last for one step. They are on classes, so a copy of a model holds none."""

from __future__ import annotations

import _thread
import ctypes
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from threading import get_ident
from typing import Any

from ..importlib_bootstrap_like import wrapper_of
from ..runtime import After, Before, Hook

COMPILING = "torch.compile was at work in the step that was probed."
TOO_LONG = "A step has too many operators to follow."
_WRAPPED = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


_PENDING_CALL = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_pending: list[object] = []  # Python may still call them once their watch is gone.


class Watch:
    """To `wrapper_of` it stands for the hook, so that a failure ends nothing but the watch."""

    def __init__(self, hook: Hook) -> None:
        self.hook, self.torch, self.is_compiling = hook, hook.torch, hook.is_compiling
        self.alive, self.thread, self.names = True, get_ident(), ModuleNames()
        #: Why it ended before its step did.
        self.spoiled: str | None = None
        self.compiled = self.threaded = False
        self._undo: list[Callable[[], object]] = []

    def open(self, owner: Any = None) -> None:
        """`owner`: the class whose calls are followed, if not all modules'."""
        torch, owner = self.torch, owner or self.torch.nn.Module
        if frames := sys.modules.get("torch._dynamo.convert_frame"):
            self.patch(frames, "_compile", lambda *_: self.spoil(COMPILING))
            # Compiled code may guard on `Module.__call__`, and would be compiled again.
            self.compiled = bool(getattr(frames, "FRAME_COUNTER", True))
            owner = torch._dynamo.eval_frame.OptimizedModule if self.compiled else owner
        if not self.compiled:  # Its first call imports so much that the watch may expire meanwhile.
            self.patch(torch, "compile", lambda *_: self.spoil(COMPILING))
        self.patch(owner, "__call__", self._call)
        capturing = "A CUDA graph was captured in the step that was probed."
        self.patch(torch.cuda.CUDAGraph, "capture_begin", lambda *_: self.spoil(capturing))

    def end_after(self, seconds: float) -> None:
        """A loop may be left inside a step, which then never ends."""
        (running := _thread.allocate_lock()).acquire()
        self._undo.append(running.release)

        def expire(_: object) -> int:
            with suppress(Exception):
                self.spoil(TOO_LONG) if self.alive else None
            return 0

        def wait() -> None:
            if not running.acquire(timeout=seconds):  # Only the loop's thread can end its profiler.
                _pending.append(call := _PENDING_CALL(expire))
                ctypes.pythonapi.Py_AddPendingCall(call, None)

        _thread.start_new_thread(wait, ())

    def enter(self, module: Any, args: Any, kwargs: dict[str, Any], again: bool) -> After | None:
        """A module is called; `again` if that is inside a backward pass."""

    def patch(self, owner: Any, name: str, before: Before) -> None:
        if (original := getattr(owner, name, None)) is None:
            return
        own, ours = vars(owner).get(name), wraps(original)(wrapper_of(original, before, self))
        setattr(owner, name, ours)

        def undo() -> None:
            if vars(owner).get(name) is ours:  # else the program has patched it since
                setattr(owner, name, own) if own else delattr(owner, name)

        self._undo.append(undo)

    def close(self) -> None:
        self.alive = False
        while self._undo:
            self._undo.pop()()

    def spoil(self, reason: str) -> None:
        self.spoiled = self.spoiled or reason
        self.close()

    def fail(self, error: Exception, function: Callable[..., object]) -> None:
        self.spoil(failure(error))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After | None:
        again = self.torch._C._current_graph_task_id() != -1
        if again or get_ident() == self.thread:
            return self.enter(args[0], args[1:], kwargs, again)
        self.threaded = True
        return None


def failure(error: Exception) -> str:
    """Without its message, which may quote the job's data."""
    return f"The probe failed ({type(error).__name__})."


class ModuleNames:
    """Such as `GPT.blocks.*.mlp`. It keeps no module alive."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], str]] = {}
        self.repeats: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        found = [(module(), name) for module, name in self._known.values()]
        return (each for each in found if each[0] is not None)

    def of(self, module: Any, caller: str | None = None) -> str:
        if not self._knows(module):
            self._add(module, f"{caller}.{_kind(module)}" if caller else _kind(module))
        return self._known[id(module)][1]

    def _knows(self, module: Any) -> bool:
        return id(module) in self._known and self._known[id(module)][0]() is module

    def _add(self, module: Any, name: str) -> None:
        self._known[id(module)] = weakref.ref(module), name
        children = {key: child for key, child in module._modules.items() if child is not None}
        self.repeats[name] += _inner(module) is module
        alike = len({_kind(child) for key, child in children.items() if not key.isidentifier()}) < 2
        for key, child in children.items():
            part = key if key.isidentifier() else "*" if alike else _kind(child)
            if not self._knows(child):
                self._add(child, name if child is _inner(module) else f"{name}.{part}")


def _inner(module: Any) -> Any:
    """What DDP, FSDP and torch.compile wrap."""
    children = dict(module._modules.items())
    wrapped = children.get(next(iter(children), "")) if set(children) <= set(_WRAPPED) else None
    return module if wrapped is None else wrapped


def _kind(module: Any) -> str:
    return type(module).__name__ if _inner(module) is module else _kind(_inner(module))
