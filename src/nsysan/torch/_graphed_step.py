"""Replay a whole step as one CUDA graph."""

import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from nsysan.torch._nested import map_tensors
from nsysan.torch._settings import Settings

_UNSETTLED = 10  # calls in a row with new settings


class GraphedStep:
    """Wraps a function of tensors, such as a whole training step, and replays it as a CUDA graph.

    Every call does the work exactly once. The first `warmup` calls run as they are, the next is
    captured, and later ones only replay it: so the function's Python runs no more, and it must not
    wait for the GPU. A call whose arguments have other shapes or values, such as an epoch's last
    batch, runs as it is. So does every call without CUDA tensors. Results are detached copies.
    If an optimizer's settings change, it warms up and captures anew.
    """

    def __init__(self, step: Callable[..., Any], warmup: int = 3) -> None:
        self._step, self._warmup = step, max(warmup, 1)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._side: torch.cuda.Stream | None = None
        self._inputs: list[torch.Tensor] = []
        self._layout: object = None
        self._outputs: Any = None
        self._settings, self._calls, self._changes = Settings(), 0, 0

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> "GraphedStep":
        """As a method, it has a graph for each instance."""
        if instance is None or not hasattr(self, "_name"):
            return self
        own = vars(instance)[self._name] = GraphedStep(
            MethodType(self._step, instance), self._warmup
        )
        return own

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        tensors: list[torch.Tensor] = []

        def describe(tensor: torch.Tensor) -> Any:
            tensors.append(tensor)
            return tensor.shape, tensor.dtype, tensor.device

        arguments = positional, dict(sorted(keywords.items()))
        layout = map_tensors(arguments, describe), torch.is_autocast_enabled()
        if not tensors or not all(tensor.is_cuda for tensor in tensors):
            return self._call(arguments)
        self._follow_settings()
        with torch.cuda.device(tensors[0].device):
            if self._graph is None and self._calls >= self._warmup and layout == self._layout:
                self._capture(arguments)
            if self._graph is None or layout != self._layout:
                return self._run(arguments, layout)
            for held, tensor in zip(self._inputs, tensors, strict=True):
                held.copy_(tensor.detach())
            self._graph.replay()
            return map_tensors(self._outputs, torch.clone)

    def _follow_settings(self) -> None:
        self._changes = 0 if self._settings.hold() else self._changes + 1
        if self._changes:
            self._graph, self._calls = None, 0
        if self._changes == _UNSETTLED:
            warnings.warn(
                "An optimizer's settings change with every call, so GraphedStep replays no graph. "
                "Give it the learning rate as a CUDA tensor, and keep its other settings fixed.",
                stacklevel=3,
            )

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        """Weights that autocast has cached around it would go stale, or be freed under a graph."""
        cached = torch.is_autocast_cache_enabled()
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(False)
        try:
            with self._settings.noted():
                return map_tensors(self._step(*arguments[0], **arguments[1]), torch.Tensor.detach)
        finally:
            torch.set_autocast_cache_enabled(cached)

    def _run(self, arguments: tuple[Any, ...], layout: object) -> Any:
        """On the capture's stream, since autograd ties a parameter to the first that it meets."""
        if self._graph is None:
            self._calls, self._layout = self._calls + 1, layout
        side = self._side = self._side or torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            outputs = self._call(arguments)
        main.wait_stream(side)
        return outputs

    def _capture(self, arguments: tuple[Any, ...]) -> None:
        def hold(tensor: torch.Tensor) -> torch.Tensor:
            self._inputs.append(tensor.detach().clone())
            return self._inputs[-1]

        self._inputs.clear()
        held, graph = map_tensors(arguments, hold), torch.cuda.CUDAGraph()
        # A loader's pin thread goes on calling CUDA meanwhile.
        with torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"):
            self._outputs = self._call(held)
        self._graph = graph
