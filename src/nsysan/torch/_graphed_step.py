"""Replay a whole step as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

from nsysan.torch._nested import map_tensors


class GraphedStep:
    """Wraps a function of tensors, such as a whole training step, and replays it as a CUDA graph.

    Every call does the work exactly once. The first `warmup` calls run as they are, the next is
    captured, and later ones only replay it: so the function's Python runs no more, and it must not
    wait for the GPU. A call whose arguments have other shapes or values, such as an epoch's last
    batch, runs as it is. So does every call without CUDA tensors. Results are detached copies.
    """

    def __init__(self, step: Callable[..., Any], warmup: int = 3) -> None:
        self._step, self._warmup = step, max(warmup, 1)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._side: torch.cuda.Stream | None = None
        self._inputs: list[torch.Tensor] = []
        self._layout: object = None
        self._outputs: Any = None

    def __call__(self, *arguments: Any) -> Any:
        tensors: list[torch.Tensor] = []

        def describe(tensor: torch.Tensor) -> Any:
            tensors.append(tensor)
            return tensor.shape, tensor.dtype, tensor.device

        layout = map_tensors(arguments, describe)
        if not tensors or not all(tensor.is_cuda for tensor in tensors):
            return map_tensors(self._step(*arguments), torch.Tensor.detach)
        with torch.cuda.device(tensors[0].device):
            if self._graph is None and self._warmup <= 0 and layout == self._layout:
                self._capture(arguments)
            if self._graph is None or layout != self._layout:
                return self._run(arguments, layout)
            for held, tensor in zip(self._inputs, tensors, strict=True):
                held.copy_(tensor.detach())
            self._graph.replay()
            return map_tensors(self._outputs, torch.clone)

    def _run(self, arguments: tuple[Any, ...], layout: object) -> Any:
        """On the capture's stream, since autograd ties a parameter to the first that it meets."""
        if self._graph is None:
            self._warmup, self._layout = self._warmup - 1, layout
        side = self._side = self._side or torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            outputs = map_tensors(self._step(*arguments), torch.Tensor.detach)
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
            self._outputs = map_tensors(self._step(*held), torch.Tensor.detach)
        self._graph = graph
