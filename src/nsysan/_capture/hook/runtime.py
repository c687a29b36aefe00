"""What the patches share, and the two rules they all keep: never raise, never be compiled."""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident, main_thread
from typing import Any

from .capture import CaptureControl
from .marks import MarkWriter
from .places import Places
from .state import StateFile
from .steps import StepCounter

After = Callable[[], object]
Before = Callable[..., "After | None"]


class Hook:
    def __init__(self, torch: Any, shared: StateFile) -> None:
        self.torch = torch
        self.shared = shared
        self.alive = True
        with shared.edit() as state:
            state.saw_torch = True
        self.marks = MarkWriter()
        self.places = Places(state.cwd, os.path.dirname(torch.__file__))
        self.capture = CaptureControl(state, shared, self.marks, self.places, self._synchronize)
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
        self.alive = False
        with suppress(Exception):
            self.capture.note(
                "hook_failed",
                f"The hook failed ({type(error).__name__} in {function.__name__}) and marked "
                "no more. The job was not affected.",
            )
        with suppress(Exception):
            self.capture.abandon()

    def wrap(self, owner: Any, name: str, before: Before, *aliases: Any) -> None:
        """Call `before` with the same arguments ahead of `owner.name`, and its result after."""
        original = getattr(owner, name, None)
        if original is None:
            return
        is_compiling = self.is_compiling

        # `safely` is written out: in a real step the caches are cold, and each call takes 2 µs.
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.alive:
                return original(*args, **kwargs)
            after = None
            try:
                after = before(args, kwargs)
            except Exception as error:
                self.fail(error, before)
            try:
                return original(*args, **kwargs)
            finally:
                if after is not None and self.alive:
                    try:
                        after()
                    except Exception as error:
                        self.fail(error, after)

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

    def _synchronize(self) -> None:
        cuda = self.torch.cuda
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            self.torch._C._cuda_synchronize()
