"""Note where a model in eval mode keeps a graph that no backward pass follows."""

from __future__ import annotations

from typing import Any

from ..reached import record
from ..runtime import Hook


class IdleGradients:
    def __init__(self, hook: Hook) -> None:
        self._hook, self._torch = hook, hook.torch
        self._handle: Any = None
        self._open: set[str] = set()  # the lines since the last call of train()
        self._needed: set[str] = set()

    def listen(self) -> None:
        hook, torch = self._hook, self._torch
        hook.wrap(torch.nn.Module, "train", self._switch)
        hook.wrap(torch.autograd, "grad", self._backward)
        hook.on_backward.append(self._backward)

    def _switch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if [*args[1:], kwargs.get("mode", True)][0]:
            self._open.clear()
        elif self._handle is None:
            self._handle = self._torch.nn.modules.module.register_module_forward_pre_hook(
                self._call
            )

    def _call(self, module: Any, _: object) -> None:
        if not self._hook.is_compiling():
            self._hook.safely(self._look, module)

    def _look(self, module: Any) -> None:
        """Only at the first call after eval(). A transform is a module too, but has no weights."""
        if not (weights := [*module.parameters()]):
            return
        self._handle.remove()
        self._handle, line = None, self._hook.places.user_line()[0]
        keeps = self._torch.is_grad_enabled() and any(each.requires_grad for each in weights)
        if line and keeps and not module.training:
            self._open.add(where := f"{line.path}:{line.number}")
            record("idle gradients", where, where not in self._needed)

    def _backward(self, *_: object) -> None:
        for where in self._open - self._needed:
            record("idle gradients", where, False)
        self._needed |= self._open
