"""Once a step is known to be one update of the weights, count those and take the hook off.

The hook costs 0.1 ms a step, which a job of short steps would feel.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from .repeatable import CHECKED_STEPS

if TYPE_CHECKING:
    from .trial import Trial

_HOOKS = ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks")
_EVIDENCE = 3  # steps in a row


class Lean:
    """Make it before the patches, and call `patch` after them."""

    def __init__(self, trial: Trial) -> None:
        self._trial, torch = trial, trial.torch
        self._optimizers = sys.modules["torch.optim.optimizer"]
        self._iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        in_each_step = [
            (self._iterator, "__next__"),
            (torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch"),
            (torch.autograd, "_engine_run_backward"),
            (getattr(torch.amp, "GradScaler", None), "step"),
        ]
        self._originals = [(*at, getattr(*at)) for at in in_each_step if hasattr(*at)]
        self._updated_in: list[int] = []
        self.optimizer: Any = None

    def patch(self) -> None:
        self._optimizers.register_optimizer_step_post_hook(self._updated)
        self._ours = {key for name in _HOOKS for key in getattr(self._optimizers, name)}

    def _updated(self, optimizer: Any, args: object, kwargs: object) -> None:
        if not self._trial.is_compiling() and self.optimizer in (None, optimizer):
            self.optimizer = optimizer
            self._trial.safely(self._learn, self._trial.stopwatch.step)

    def _count(self, optimizer: Any, args: object, kwargs: object) -> None:
        if optimizer is self.optimizer:
            stopwatch = self._trial.stopwatch
            stopwatch.step += 1
            if stopwatch.step >= stopwatch.due:
                self._trial.safely(stopwatch.advance, stopwatch.step)

    def _learn(self, step: int) -> None:
        trial = self._trial
        self._updated_in = [*self._updated_in[-_EVIDENCE:], step]
        regular = self._updated_in == list(range(step - _EVIDENCE, step + 1))
        if not regular or step < CHECKED_STEPS or trial.surveyor:
            return
        for owner, name, original in self._originals:
            setattr(owner, name, original)
        self._iterator.__next__ = trial.feeding.only_timed(self._iterator.__next__)
        for name in _HOOKS:  # New ones, as torch is going through the old.
            hooks = getattr(self._optimizers, name).items()
            others = OrderedDict((key, hook) for key, hook in hooks if key not in self._ours)
            setattr(self._optimizers, name, others)
        self._optimizers.register_optimizer_step_post_hook(self._count)
        trial.stopwatch.lean = True
        if trial.steps.source == "dataloader":  # Its steps began at a fetch. This one is over.
            trial.stopwatch.advance(step + 1)
