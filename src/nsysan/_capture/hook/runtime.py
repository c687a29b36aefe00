"""What the patches share, and the two rules they all keep: never raise, never be compiled."""

from __future__ import annotations

import atexit
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident, main_thread
from typing import Any

from .capture import CaptureControl
from .importlib_bootstrap_like import wrapper_of
from .marks import MarkWriter
from .membership import Membership
from .places import Places
from .state import StateFile
from .steps import StepCounter
from .switch import ProfilerGone
from .torch_profiler import Annotations, TorchMembership

After = Callable[[], object]
Before = Callable[..., "After | None"]


class Hook:
    def __init__(self, torch: Any, shared: StateFile) -> None:
        self.torch = torch
        self.shared = shared
        self.alive = True
        with shared.edit() as state:
            state.saw_torch = True
        self.marks: MarkWriter
        self.membership: Membership | TorchMembership
        if state.profiler == "torch":
            self.marks = writer = Annotations(torch)
            self.membership = TorchMembership(torch, shared, writer)
            atexit.register(self.safely, self.membership.leave)
        else:
            self.marks, self.membership = MarkWriter(), Membership(shared)
        self.places = Places(state.cwd)
        self.capture = CaptureControl(state, self)
        self.steps = StepCounter(self.capture)
        self._thread = main_thread().ident
        self.is_compiling: Callable[[], bool] = getattr(
            getattr(torch, "compiler", None), "is_dynamo_compiling", None
        ) or getattr(torch._utils, "is_compiling", bool)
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
            what = f"The hook failed ({type(error).__name__} in {function.__name__}) and marked"
            what = "nsys was ended, and captured" if isinstance(error, ProfilerGone) else what
            self.capture.note("hook_failed", f"{what} no more. The job was not affected.")
        with suppress(Exception):
            self.capture.abandon()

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

    def forked(self) -> None:
        self.alive = False

    def has_ranks(self) -> bool:
        distributed = self.torch.distributed
        joined = distributed.is_available() and distributed.is_initialized()
        return bool(joined and distributed.get_world_size() > 1)

    def synchronize(self) -> None:
        cuda = self.torch.cuda
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            self.torch._C._cuda_synchronize()
