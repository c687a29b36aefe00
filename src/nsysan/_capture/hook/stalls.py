"""Mark calls that hold up the launching thread, with the user's line."""

from __future__ import annotations

import gc
import threading
from functools import cache
from types import FrameType, ModuleType

from . import tensors
from .marks import Event, event
from .places import Place, expression
from .runtime import After, Before, Hook

_COLLECTIONS = [event("gc", generation=generation) for generation in range(3)]


class Stalls:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._events: dict[tuple[Place, str], Event] = {}
        self._inside: set[int] = set()  # threads; torch.save's own copies are not the user's syncs
        self._collection: int | None = None

    def enter(
        self, kind: str, call: str, caller: FrameType | None = None, direct_only: bool = False
    ) -> After | None:
        """`call` is shown as it is, unless it starts with a dot and the source tells more."""
        hook, thread = self._hook, threading.get_ident()
        if not hook.capture.marking or thread in self._inside:
            return None
        place = hook.places.here(caller)
        if direct_only and place.via:
            return None
        mark = self._events.get((place, call))
        if mark is None:
            method, _, arguments = call[1:-1].partition("(")
            text = expression(place, method, arguments) if call.startswith(".") else call
            mark = self._events[place, call] = event(kind, call=text, **hook.places.fields(place))
        self._inside.add(thread)
        hook.marks.push(mark)
        return self._leave

    def before(self, kind: str, call: str) -> Before:
        return lambda *_: self.enter(kind, call)

    def collect(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and self._hook.capture.marking and self._hook.capture.in_loop:
            self._collection = self._hook.marks.start(_COLLECTIONS[info["generation"]])
        elif self._collection is not None:
            self._hook.marks.end(self._collection)
            self._collection = None

    def _leave(self) -> None:
        self._hook.marks.pop()
        self._inside.discard(threading.get_ident())


@cache
def _stalls_of(hook: Hook) -> Stalls:
    return Stalls(hook)


def patch(hook: Hook) -> None:
    torch, stalls = hook.torch, _stalls_of(hook)
    cuda, accelerator = torch.cuda, getattr(torch, "accelerator", None)
    hook.wrap(torch.serialization, "save", stalls.before("save", "torch.save"), torch)
    hook.wrap(cuda.memory, "empty_cache", stalls.before("empty_cache", "empty_cache()"), cuda)
    hook.wrap(
        getattr(accelerator, "memory", None),
        "empty_cache",
        stalls.before("empty_cache", "empty_cache()"),
        accelerator,
    )
    hook.wrap(cuda, "synchronize", stalls.before("sync", "torch.cuda.synchronize()"))
    hook.wrap(accelerator, "synchronize", stalls.before("sync", "torch.accelerator.synchronize()"))
    for waitable in (cuda.Stream, cuda.Event):
        hook.wrap(waitable, "synchronize", stalls.before("sync", ".synchronize()"))
    tensors.patch(hook, stalls.enter)

    def on_collection(phase: str, info: dict[str, int]) -> None:
        hook.safely(stalls.collect, phase, info)

    gc.callbacks.append(on_collection)


def patch_safetensors(hook: Hook, module: ModuleType) -> None:
    hook.wrap(module, "save_file", _stalls_of(hook).before("save", "save_file"))
