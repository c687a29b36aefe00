"""Mark calls that hold up the launching thread, with the user's line."""

from __future__ import annotations

import gc
import threading
from functools import cache, partial
from types import ModuleType

from . import tensors
from .listeners.capture import CaptureControl
from .marks import Event, RangeId, event
from .places import Place, expression
from .runtime import After, Before

_COLLECTIONS = [event("gc", generation=generation) for generation in range(3)]


class Stalls:
    def __init__(self, capture: CaptureControl) -> None:
        self._hook, self._capture = capture.hook, capture
        self._events: dict[tuple[Place, str], Event] = {}
        #: Threads in a marked call. torch.save's own copies are not the user's syncs.
        self.inside: set[int] = set()
        self._collection: RangeId | None = None

    def event(self, kind: str, call: str, place: Place) -> Event:
        """`call` is shown as it is, unless it starts with a dot and the source tells more."""
        mark = self._events.get((place, call))
        if mark is None:
            method, _, arguments = call[1:-1].partition("(")
            text = expression(place, method, arguments) if call.startswith(".") else call
            fields = self._hook.places.fields(place)
            mark = self._events[place, call] = event(kind, call=text, **fields)
        return mark

    def before(self, kind: str, call: str) -> Before:
        def enter(*_: object) -> After | None:
            hook, thread = self._hook, threading.get_ident()
            if not hook.marking or thread in self.inside:
                return None
            hook.marks.push(self.event(kind, call, hook.places.here()))
            self.inside.add(thread)
            return self._leave

        return enter

    def collect(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and self._hook.marking and self._capture.in_loop:
            self._collection = self._hook.marks.start(_COLLECTIONS[info["generation"]])
        elif self._collection is not None:
            self._hook.marks.end(self._collection)
            self._collection = None

    def _leave(self, _: object) -> None:
        self._hook.marks.pop()
        self.inside.discard(threading.get_ident())


@cache
def _stalls_of(capture: CaptureControl) -> Stalls:
    return Stalls(capture)


def patch(capture: CaptureControl) -> None:
    hook, torch, stalls = capture.hook, capture.hook.torch, _stalls_of(capture)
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
    tensors.patch(capture, partial(stalls.event, "sync"), stalls.inside)

    def on_collection(phase: str, info: dict[str, int]) -> None:
        hook.safely(stalls.collect, phase, info)

    gc.callbacks.append(on_collection)


def patch_safetensors(capture: CaptureControl, module: ModuleType) -> None:
    capture.hook.wrap(module, "save_file", _stalls_of(capture).before("save", "save_file"))
