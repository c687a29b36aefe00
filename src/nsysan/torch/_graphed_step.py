"""Replay a whole step as one CUDA graph."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property
from types import MethodType
from typing import Any

import torch

from nsysan.torch._nested import map_tensors
from nsysan.torch._settings import Settings
from nsysan.torch._surroundings import Surroundings

_UNSETTLED = 10  # calls in a row with new settings


class GraphedStep:
    """Wraps a function of tensors, such as a whole training step, and replays it as a CUDA graph.

    Every call does the work exactly once. The first `warmup` calls run as they are, the next is
    captured, and later ones only replay it: so the function's Python runs no more, and it must not
    wait for the GPU. A call whose arguments have other shapes or values, such as an epoch's last
    batch, runs as it is. So does every call on the CPU. Results are detached copies.
    If something that its Python reads changes, it warms up and captures anew. If that Python
    itself changes something or draws random numbers, no graph is kept, and a warning says so.
    """

    def __init__(self, step: Callable[..., Any], warmup: int = 3) -> None:
        self._step, self._warmup = step, max(warmup, 2)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._side: torch.cuda.Stream | None = None
        self._inputs: list[torch.Tensor] = []
        self._layout: object = None
        self._outputs: Any = None
        self._settings, self._calls, self._changes = Settings(), 0, 0
        self._surroundings: Surroundings | None = None
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []
        self._latest: object = None
        self._written: list[int] = []  # which inputs it changes in place
        # Calls in a row: with other arguments than the graph's, and whose Python had an effect.
        self._misses = self._effects = 0

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> GraphedStep:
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
        # A graph works on copies, which would get the gradients.
        fits = all(each.is_cuda and not each.requires_grad for each in tensors)
        if not (fits and (tensors or self._reads_the_gpu)) or self._effects >= _UNSETTLED:
            return self._call(arguments)
        self._follow_changes()
        with torch.cuda.device(tensors[0].device if tensors else None):
            is_warm = self._calls >= self._warmup and self._surroundings and not self._effects
            if self._graph is None and is_warm and layout == self._layout:
                self._capture(arguments)
            if self._graph is None or layout != self._layout:
                return self._run(arguments, layout)
            for held, tensor in zip(self._inputs, tensors):  # noqa: B905
                held.copy_(tensor)
            for weight, gradient in self._gradients if self._misses else ():
                weight.grad = gradient  # A call that ran as it is has made others.
            self._misses = 0
            self._graph.replay()
            for index in self._written:
                tensors[index].copy_(self._inputs[index])
            return map_tensors(self._outputs, torch.clone)

    @cached_property
    def _reads_the_gpu(self) -> bool:
        """A step on all of the data needs no arguments."""
        tensors = Surroundings(self._step).tensors
        return bool(tensors) and all(each.is_cuda for each in tensors)

    def _follow_changes(self) -> None:
        same, around = self._settings.hold(), self._surroundings
        if same and around:  # An optimizer outside the step needs the gradients that it writes.
            same = around.hold() and (self._settings.has_optimizer or around.keep_gradients())
        self._changes = 0 if same else self._changes + 1
        if self._changes or self._misses > _UNSETTLED:
            self._graph, self._calls, self._misses = None, 0, 0
        if self._changes == _UNSETTLED:
            warnings.warn(
                "What the step reads changes with every call, so GraphedStep replays no graph. "
                "Pass such a value as a CUDA tensor, and keep the optimizer's settings fixed.",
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
        repeats, self._latest, before = layout == self._latest, layout, None
        if self._graph is not None:  # Other arguments that have come to stay get the graph.
            self._misses = 1 + self._misses * repeats
        else:
            self._calls, self._layout = self._calls + 1, layout
            if not repeats:
                self._surroundings = None
            elif self._changes < _UNSETTLED:  # To look takes time.
                before = Surroundings(self._step, arguments)
        side = self._side = self._side or torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            outputs = self._call(arguments)
        main.wait_stream(side)
        if before:
            self._effects = 0 if before.were_left_alone() else self._effects + 1
            self._look(arguments)
        if self._effects == _UNSETTLED:
            warnings.warn(
                "The step's Python changes something or draws random numbers, which a graph would "
                "leave out. So GraphedStep runs it as it is.",
                stacklevel=3,
            )
        return outputs

    def _look(self, arguments: tuple[Any, ...]) -> None:
        objects = map_tensors(arguments, lambda _: torch.empty(0))
        self._surroundings = Surroundings(self._step, objects)

    def _capture(self, arguments: tuple[Any, ...]) -> None:
        def hold(tensor: torch.Tensor) -> torch.Tensor:
            self._inputs.append(tensor.clone())
            return self._inputs[-1]

        self._inputs.clear()
        held, graph = map_tensors(arguments, hold), torch.cuda.CUDAGraph()
        versions = [each._version for each in self._inputs]
        # A loader's pin thread goes on calling CUDA meanwhile.
        capture = torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local")
        with self._settings.capturable(), capture:
            self._outputs = self._call(held)
        self._graph, self._gradients = graph, [(w, w.grad) for w in self._settings.weights]
        self._look(arguments)
        self._written = [n for n, each in enumerate(self._inputs) if each._version != versions[n]]
