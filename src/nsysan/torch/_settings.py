"""The optimizers' settings, which a CUDA graph holds as they were at its capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook


class Settings:
    def __init__(self) -> None:
        self._seen: dict[Optimizer, tuple[object, list[dict[str, Any]]]] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Around a call of the step, to learn its optimizers."""

        def note(optimizer: Optimizer, *_: object) -> None:
            self._seen[optimizer] = optimizer.state, [dict(g) for g in optimizer.param_groups]

        def refuse(*_: object) -> None:
            raise RuntimeError(
                "A graph runs no Python, so the learning rate would stay as it is. "
                "Call scheduler.step() outside the function that GraphedStep wraps."
            )

        with register_optimizer_step_pre_hook(note), patch.object(LRScheduler, "step", refuse):
            yield

    def hold(self) -> bool:
        """Whether they are as noted. A new value for a tensor is first put into that tensor."""
        same = True
        for optimizer, (state, groups) in self._seen.items():
            same &= optimizer.state is state and len(optimizer.param_groups) == len(groups)
            for now, then in zip(optimizer.param_groups, groups, strict=False):
                for key in (key for key in then if now.get(key) is not then[key]):
                    if isinstance(then[key], torch.Tensor) and key in now:
                        now[key] = then[key].fill_(float(now[key]))
                    else:
                        same &= key != "params" and bool(now.get(key) == then[key])
        return same
