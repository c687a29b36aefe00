"""Follow a job that does not train: its steps, where no DataLoader shows them, and its outputs."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..messages import Report
from ..runtime import After, Hook
from .check import CHECKED_STEPS, checksum, sample, tensors_in

_CALLS = 3  # of a step, whose outputs are noted
_NO_LOADER = -1


class ModelCalls:
    """A step is a call of `generate()`, or else of the first model, unless it is a batch."""

    def __init__(self, hook: Hook, may_train: Callable[[], bool]) -> None:
        self._hook, self._may_train = hook, may_train
        self._inside = self._has_loader = False
        self._first: object = None
        #: The frame of the latest call of `generate()`.
        self.generating: object = None
        self.on_call: list[Callable[[Any, Any], object]] = []  # the inputs, and the result

    def listen(self) -> None:
        hook, module = self._hook, self._hook.torch.nn.Module
        original = module.__call__
        hook.wrap(module, "__call__", self._call)
        hook.on_epoch.append(lambda *_: setattr(self, "_has_loader", True))

        def stand_aside(_: object) -> None:
            if hook.steps.backwards == 1:
                module.__call__ = original

        hook.on_backward.append(stand_aside)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After | None:
        if self._inside or not self._hook.on_loop_thread():
            return None
        if next(args[0].parameters(), None) is None:  # a transform, a loss or a metric
            return None
        self._inside, self._first = True, self._first or id(args[0])
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        inside = [frame for frame in frames if frame.f_code.co_name == "generate"]
        begins = inside[-1] is not self.generating if inside else self._first == id(args[0])
        self.generating = inside[-1] if inside else self.generating
        if begins and not (self._has_loader or self._may_train()):
            self._hook.steps.fetch(_NO_LOADER, batch=True, grad=False)

        def after(result: Any) -> None:
            self._inside = False
            for listener in self.on_call:
                listener((args[1:], kwargs.get("input_ids", kwargs)), result)

        return after


class OutputNotes:
    """By what the model was given, so that only outputs for the same tokens are compared."""

    def __init__(self, hook: Hook, calls: ModelCalls, step: Callable[[], int]) -> None:
        self._hook, self._torch, self._calls, self._step = hook, hook.torch, calls, step
        self._outputs: dict[str, list[float]] = {}
        self._rows: list[list[int]] = [[] for _ in range(CHECKED_STEPS)]
        self._history, self._hears_logits = 0, False

    def read(self, report: Report) -> None:
        report.outputs, report.facts.has_losses = self._outputs, bool(self._outputs)
        generates = report.facts.generates = self._calls.generating is not None
        report.facts.generates_by_transformers = self._hears_logits
        if made := [sum(rows) if generates else rows[0] for rows in self._rows if rows]:
            report.facts.yields = sum(made) / len(made), "new tokens" if generates else "samples"

    def note(self, inputs: Any, result: Any) -> None:
        # A compiled call is not seen, but transformers hands each token's logits to this.
        library = sys.modules.get("transformers.generation.utils")
        if library and self._calls.generating and not self._hears_logits:
            frames = traceback.walk_stack(sys._getframe())
            self._hears_logits = any(frame.f_globals is vars(library) for frame, _ in frames)
            if self._hears_logits:
                self._hook.wrap(library.LogitsProcessorList, "__call__", self._logits)
        if not self._hears_logits:
            self._note(inputs, result)

    def _logits(self, args: tuple[Any, ...], _: object) -> None:
        self._note(args[1], args[2])

    def _note(self, inputs: Any, result: Any) -> None:
        if not 0 <= (step := self._step()) < CHECKED_STEPS:
            return
        torch, rows = self._torch, self._rows[step]
        given = next((each for each in tensors_in(torch, inputs) if each.dim()), None)
        made = next((e for e in tensors_in(torch, result) if e.is_floating_point()), None)
        if given is None or made is None or not made.dim():
            return
        rows.append(len(given))
        if len(rows) <= _CALLS:
            if self._calls.generating:  # In a whole batch, some token would always differ.
                given, made = given[:1], made[:1]
            self._history = (self._history * (len(rows) > 1)) ^ checksum(torch, given)
            self._outputs[f"{step} {len(rows)} {self._history}"] = sample(torch, made)
