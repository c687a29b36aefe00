"""What the patches share, and the two rules they all keep: never raise, never be compiled."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident, main_thread
from types import MethodType
from typing import Any

from .importlib_bootstrap_like import wrapper_of
from .marks import MarkWriter
from .places import Places
from .steps import StepCounter, StepListener

#: It gets the call's result, or FAILED.
After = Callable[[Any], object]
Before = Callable[..., "After | None"]


class Hook:
    steps: StepCounter
    #: Only while `marking`.
    marks: MarkWriter

    def __init__(self, torch: Any, places: Places) -> None:
        self.torch, self.places = torch, places
        self.alive, self.marking = True, False
        #: Only in a trial, as it keeps the losses of a graph alive.
        self.hears_replays = False
        #: Grows with each fresh recording, in which loaders have to be described again.
        self.generation = 0
        #: Spent by the loop on fetching, so far.
        self.fetch_seconds = 0.0
        # Listeners. Those of a loader get its `Tracked` first.
        self.on_loader: list[Callable[..., object]] = []  # the new loader, and its data set
        self.on_epoch: list[Callable[..., object]] = []  # the loader
        self.on_iterator: list[Callable[..., object]] = []  # the new iterator
        self.on_batch: list[Callable[..., object]] = []  # the batch
        self.on_optimizer: list[Callable[..., object]] = []  # the new optimizer
        self.on_backward: list[Callable[..., object]] = []  # what it starts from
        self.on_update: list[Callable[..., object]] = []  # the optimizer
        self.on_scaling: list[Callable[..., object]] = []  # the GradScaler
        self._thread = main_thread().ident
        self.is_compiling: Callable[[], bool] = getattr(
            getattr(torch, "compiler", None), "is_dynamo_compiling", None
        ) or getattr(torch._utils, "is_compiling", bool)
        # nsys does not follow a fork, and steps stay the parent's business.
        os.register_at_fork(after_in_child=lambda: setattr(self, "alive", False))

    def count_steps(self, listener: StepListener, failed: Callable[[Exception, str], None]) -> None:
        """`failed` hears of the hook's first failure, and in which function."""
        self.steps, self._failed = StepCounter(listener), failed
        atexit.register(self.safely, self.steps.exit)

    def safely(self, function: Callable[..., object], *args: Any) -> None:
        if self.alive:
            try:
                function(*args)
            except Exception as error:
                self.fail(error, function)

    def fail(self, error: Exception, function: Callable[..., object]) -> None:
        """After its first failure the hook stands aside for good."""
        if getattr(error, "raised_by_the_job", False):
            raise error
        self.alive = False
        with suppress(Exception):
            self._failed(error, function.__name__)

    def wrap(self, owner: Any, name: str, before: Before, *aliases: Any) -> None:
        """Call `before` with the same arguments ahead of `owner.name`, and its result after."""
        original = getattr(owner, name, None)
        if original is None:
            return
        wrapper: Any = functools.wraps(original)(wrapper_of(original, before, self))
        with suppress(ValueError, TypeError):  # `getfullargspec` does not look through `wraps`.
            wrapper.__signature__ = inspect.signature(original)
        builtins = self.torch.jit._builtins  # TorchScript knows them by their identity.
        if operator := builtins._find_builtin(original):
            builtins._register_builtin(wrapper, operator)
        for holder in (owner, *aliases):
            if getattr(holder, name, None) is original:
                setattr(holder, name, wrapper)

    def on_loop_thread(self) -> bool:
        return get_ident() == self._thread

    def adopt_thread(self) -> bool:
        """The loop is where the weights are first updated, which need not be the main thread."""
        if not self.steps.updates:
            self._thread = get_ident()
        return get_ident() == self._thread

    def rank(self) -> tuple[int, int]:
        """And of how many."""
        distributed = self.torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return 0, 1

    def has_ranks(self) -> bool:
        return self.rank()[1] > 1

    def synchronize(self) -> None:
        cuda = self.torch.cuda
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            self.torch._C._cuda_synchronize()


class PlainMethod:
    """Stands in for a method on plain tensors only.

    `torch.Tensor.to` itself stays the original: lazy modules, tv_tensors and other subclasses
    keep it in tables, and would take a wrapper for a method they do not know.
    """

    def __init__(self, torch: Any, original: Any, stand_in: Any) -> None:
        self.original, self._stand_in, self._bind = original, stand_in, original.__get__
        self._plain = torch.Tensor, torch.nn.Parameter

    def __get__(self, tensor: Any, owner: type | None = None) -> Any:
        if type(tensor) in self._plain:
            return MethodType(self._stand_in, tensor)
        return self._bind(tensor, owner)
