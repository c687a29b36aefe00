"""Follow each DataLoader: describe it, mark its fetches, and tell the listeners."""

from __future__ import annotations

import itertools
import sys
import weakref
from contextlib import suppress
from time import perf_counter
from typing import Any

from .importlib_bootstrap_like import FAILED
from .marks import event
from .places import USER, Place
from .runtime import After, Hook

_SETTINGS = ("num_workers", "pin_memory", "prefetch_factor", "batch_size", "persistent_workers")


class Tracked:
    def __init__(self, number: int, place: Place | None) -> None:
        self.number, self.place = number, place
        self.fetch = event("fetch", loader=number)
        self.start = event("fetch", loader=number, start=True)
        self.settings: dict[str, object] = {}
        self.described_in = -1
        self.length: int | None = None
        self.fetched = self.backwards_at_start = self.queue = 0


class _Loaders:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._numbers = itertools.count()
        # By id, and nothing is stored on the objects: they get pickled, copied and compared.
        self._known: dict[int, Tracked] = {}
        self._made_for: dict[int, Place] = {}
        self._fetching: Tracked | None = None
        self._marked = self._is_start = False
        self._began = 0.0
        self._worker = hook.torch.utils.data.get_worker_info
        self._grad_enabled = hook.torch.is_grad_enabled

    def create(self, args: tuple[Any, ...], _: object) -> None:
        """Every DataLoader sets its `dataset`, even one that has an `__init__` of its own."""
        loader, name, dataset = args
        if name != "dataset" or id(loader) in self._known:
            return
        places, frame = self._hook.places, sys._getframe(2)
        while frame.f_back and frame.f_code.co_name in ("__init__", "__setattr__"):
            code = frame.f_code
            own = code.co_argcount and frame.f_locals.get(code.co_varnames[0]) is loader
            if not own or places.owner(code.co_filename) == USER:
                break
            frame = frame.f_back
        place = places.here(frame)
        if place.via:  # accelerate and Lightning rebuild the user's loader around its dataset
            place = self._made_for.get(id(dataset), place)
        else:
            self._remember(self._made_for, id(dataset), place, loader)
        self._remember(
            self._known, id(loader), known := Tracked(next(self._numbers), place), loader
        )
        for listener in self._hook.on_loader:
            listener(known, loader, dataset)

    def create_iterator(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After:
        iterator, loader = args[0], args[1] if len(args) > 1 else kwargs["loader"]
        self._remember(self._known, id(iterator), known := self._reset(loader), iterator)
        return lambda _: [listener(known, iterator) for listener in self._hook.on_iterator]

    def start(self, args: tuple[Any, ...], _: object) -> After | None:
        if not self._in_loop():
            return None
        known = self._reset(args[0])
        self._hook.steps.fetch(known.number, batch=False, grad=False)
        for listener in self._hook.on_epoch:
            listener(known, args[0])
        return self._mark(known, start=True)

    def fetch(self, args: tuple[Any, ...], _: object) -> After | None:
        known, steps = self._known.get(id(args[0])), self._hook.steps
        if known is None or not self._in_loop():
            return None
        if known.fetched == 0:
            known.backwards_at_start = steps.backwards
            known.length = _length(getattr(args[0], "_index_sampler", None))
        if known.length is not None and known.fetched == known.length:
            used = steps.backwards - known.backwards_at_start
            steps.exhausted(known.number, unused=known.fetched - used)
            known.fetched = -1  # A subclass may begin its next epoch unseen.
        else:
            steps.fetch(known.number, batch=True, grad=self._grad_enabled())
        known.fetched += 1
        return self._mark(known, start=False)

    def _in_loop(self) -> bool:
        """Not a prefetching thread, a worker, or a loader inside another's dataset."""
        return not self._fetching and self._hook.on_loop_thread() and self._worker() is None

    def _reset(self, loader: Any) -> Tracked:
        if id(loader) not in self._known:  # unpickled or copied
            self._remember(self._known, id(loader), Tracked(next(self._numbers), None), loader)
        known = self._known[id(loader)]
        known.fetched = 0
        values = vars(loader)
        known.settings |= {
            name: values.get(name)
            for name in _SETTINGS
            if isinstance(values.get(name), (int, type(None)))
        }
        known.queue = (values.get("num_workers") or 0) * (values.get("prefetch_factor") or 0)
        size = getattr(values.get("batch_sampler"), "batch_size", None)
        if isinstance(size, int):
            known.settings["batch_size"] = size
        if "dataset" in values:
            iterable = isinstance(values["dataset"], self._hook.torch.utils.data.IterableDataset)
            known.settings["iterable"] = iterable
            if not iterable and "samples" not in known.settings:
                known.settings["samples"] = _length(values["dataset"])
        return known

    def _mark(self, known: Tracked, *, start: bool) -> After:
        hook = self._hook
        self._fetching, self._is_start, self._marked = known, start, hook.marking
        if hook.marking:
            if known.described_in != hook.generation:
                known.described_in = hook.generation
                place = hook.places.fields(known.place) if known.place else {}
                hook.marks.mark(event("loader", id=known.number, **place, **known.settings))
            hook.marks.push(known.start if start else known.fetch)
        self._began = perf_counter()
        return self._done

    def _done(self, batch: object) -> None:
        hook, known, self._fetching = self._hook, self._fetching, None
        hook.fetch_seconds += perf_counter() - self._began
        if self._marked:
            hook.marks.pop()
        if batch is not FAILED and not self._is_start:
            for listener in hook.on_batch:
                listener(known, batch)

    @staticmethod
    def _remember(table: dict[int, Any], key: int, value: object, owner: object) -> None:
        weakref.finalize(owner, table.pop, key, None).atexit = False
        table[key] = value


def _length(sized: Any) -> int | None:
    with suppress(Exception):  # endless and unsized samplers refuse in many ways
        return len(sized)
    return None


def patch(hook: Hook) -> None:
    module, loaders = hook.torch.utils.data.dataloader, _Loaders(hook)
    hook.wrap(module.DataLoader, "__setattr__", loaders.create)
    hook.wrap(module.DataLoader, "__iter__", loaders.start)
    hook.wrap(module._BaseDataLoaderIter, "__init__", loaders.create_iterator)
    hook.wrap(module._BaseDataLoaderIter, "__next__", loaders.fetch)
