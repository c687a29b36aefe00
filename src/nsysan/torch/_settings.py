"""The optimizers' settings, which a CUDA graph holds as they were at its capture."""

from __future__ import annotations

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
        self._rates: dict[int, torch.Tensor] = {}  # as the graph reads them, by their groups' ids

    @property
    def has_optimizer(self) -> bool:
        return bool(self._seen)

    @property
    def weights(self) -> list[torch.Tensor]:
        return [each for group in self._groups for each in group["params"]]

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._seen for group in optimizer.param_groups]

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """Around a capture. The program, and what it saves, never sees these settings."""
        own = [(group, dict(group)) for group in self._groups]
        for optimizer in self._seen:
            for group in filter(_takes_a_tensor, optimizer.param_groups):
                device = group["params"][0].device
                if not torch.is_tensor(group["lr"]):
                    rate = torch.tensor(group["lr"], dtype=torch.float32, device=device)
                    group["lr"] = self._rates[id(group)] = rate
                if group.get("capturable") is False:
                    group["capturable"] = True
                    for state in (optimizer.state.get(each, {}) for each in group["params"]):
                        state.update({k: v.to(device) for k, v in state.items() if k == "step"})
        try:
            yield
        finally:
            for group, before in own:
                group.update(before)
            for optimizer in self._seen:
                self._note(optimizer)

    def _note(self, optimizer: Optimizer, *_: object) -> None:
        self._seen[optimizer] = optimizer.state, [dict(g) for g in optimizer.param_groups]

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Around a call of the step, to learn its optimizers."""

        def refuse(*_: object) -> None:
            raise RuntimeError(
                "A graph runs no Python, so the learning rate would stay as it is. "
                "Call scheduler.step() outside the function that GraphedStep wraps."
            )

        noting = register_optimizer_step_pre_hook(self._note)
        with noting, patch.object(LRScheduler, "step", refuse):
            yield

    def hold(self) -> bool:
        """Whether they are as noted. A new value for a tensor is first put into that tensor."""
        same = True
        for optimizer, (state, groups) in self._seen.items():
            same &= optimizer.state is state and len(optimizer.param_groups) == len(groups)
            for now, then in zip(optimizer.param_groups, groups):  # noqa: B905
                for key in (key for key in then if now.get(key) is not then[key]):
                    if isinstance(then[key], torch.Tensor) and key in now:
                        now[key] = then[key].fill_(float(now[key]))
                    elif key == "lr" and _takes_a_tensor(now):
                        then[key] = now[key]
                        if id(now) in self._rates:
                            self._rates[id(now)].fill_(float(now[key]))
                    else:
                        same &= key != "params" and bool(now.get(key) == then[key])
        return same


def _takes_a_tensor(group: dict[str, Any]) -> bool:
    """As its learning rate."""
    return bool(group["params"] and "lr" in group and ("capturable" in group or group.get("fused")))
