"""Mark backward passes and updates of the weights, and tell the listeners."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .marks import RangeId, event
from .runtime import After, Hook

_BACKWARD, _OPTIMIZER = event("backward"), event("optimizer")


class _Training:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._in_backward = self._marked_backward = False
        self._stepping: FrameType | None = None
        self._range: RangeId | None = None
        self._updates: dict[int, list[int]] = {}  # the optimizers in each graph
        #: By graph, what its replays stand for: the listeners, and what to tell them.
        self._captured: dict[int, list[tuple[list[Callable[..., object]], object]]] = {}
        self._graph = 0
        # Asking is a CUDA call, which a job without graphs should not pay for twice a step.
        self._capturing_graph: Callable[[], bool] = lambda: False

    def create(self, args: tuple[Any, ...], _: object) -> After:
        self._hook.steps.has_optimizer = True
        return lambda _: [listener(args[0]) for listener in self._hook.on_optimizer]

    def backward(self, args: tuple[Any, ...], _: object) -> After | None:
        hook = self._hook
        if self._in_backward or _is_traced():  # activation checkpointing, or a compiler
            return None
        if not (hook.adopt_thread() if hook.steps.has_optimizer else hook.on_loop_thread()):
            return None
        if not self._capturing_graph():
            hook.steps.backward()
        self._tell(hook.on_backward, args[:1])
        self._in_backward, self._marked_backward = True, hook.marking
        if self._marked_backward:
            hook.marks.push(_BACKWARD)
        return self._after_backward

    def _after_backward(self, _: object) -> None:
        self._in_backward = False
        if self._marked_backward:
            self._hook.marks.pop()
        if self._stepping is not None:
            self._open_range()

    def before_step(self, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._in_backward:  # an optimizer for each parameter, run by gradient hooks
            return
        if not self._hook.adopt_thread():
            return
        if self._stepping is not None:
            if self._inside_step(frame):
                return
            self._close_range()
        self._stepping = frame
        # A closure, as in Lightning, runs forward and backward first.
        bare = len(args) == 1 and not kwargs
        if bare or not any(map(callable, (*args[1:], kwargs.get("closure")))):
            self._open_range()

    def after_step(self, frame: FrameType, optimizer: object) -> None:
        if frame is self._stepping:
            self._stepping = None
            self._close_range()
            self._tell(self._hook.on_update, optimizer)
            if self._capturing_graph():
                self._updates.setdefault(self._graph, []).append(id(optimizer))
            else:
                self._hook.steps.update(id(optimizer))

    def scaled_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After | None:
        """GradScaler skips the optimizer when it finds an overflow. That is still a step."""
        steps, before = self._hook.steps, self._hook.steps.updates
        optimizer = args[1] if len(args) > 1 else kwargs.get("optimizer")
        for listener in self._hook.on_scaling:
            listener(args[0])

        def count_skipped(_: object) -> None:
            steps.catch_up()
            if steps.updates == before and not self._capturing_graph():
                steps.update(id(optimizer))

        return count_skipped if self._hook.on_loop_thread() else None

    def begin_graph(self, args: tuple[Any, ...], _: object) -> None:
        self._capturing_graph = self._hook.torch.cuda.is_current_stream_capturing
        self._graph = id(args[0])
        self._captured.pop(self._graph, None)
        self._updates.pop(self._graph, None)

    def replay(self, args: tuple[Any, ...], _: object) -> After | None:
        """Once an update has been captured in a CUDA graph, replays are the updates."""
        self._hook.steps.gradients_changed()
        captured = () if self._in_backward else self._captured.get(id(args[0]), ())
        optimizers = self._updates.get(id(args[0]), ())
        if not (optimizers or captured) or not self._hook.on_loop_thread():
            return None

        def after(_: object) -> None:
            for listeners, subject in captured:
                if listeners is self._hook.on_backward:
                    self._hook.steps.backward()
                self._tell(listeners, subject)
            for optimizer in optimizers:
                self._hook.steps.update(optimizer)

        return after

    def _tell(self, listeners: list[Callable[..., object]], subject: Any) -> None:
        """A capture computes nothing, so they hear of it at each replay."""
        if not self._capturing_graph():
            for listener in listeners:
                listener(subject)
        elif self._hook.hears_replays:
            self._captured.setdefault(self._graph, []).append((listeners, subject))

    def _inside_step(self, frame: FrameType | None) -> bool:
        """One optimizer may call another. A flag would stay set after a step that raised."""
        while frame is not None:
            if frame is self._stepping:
                return True
            frame = frame.f_back
        return False

    def _open_range(self) -> None:
        if self._range is None and self._hook.marking:
            self._range = self._hook.marks.start(_OPTIMIZER)

    def _close_range(self) -> None:
        if self._range is not None:
            self._hook.marks.end(self._range)
            self._range = None


def _is_traced() -> bool:
    """AOTAutograd runs a backward pass on fake tensors, which Dynamo's own flag does not cover."""
    state = getattr(sys.modules.get("torch._guards"), "_TLS", None)
    return getattr(state, "tracing_context", None) is not None


def patch(hook: Hook) -> None:
    torch, training = hook.torch, _Training(hook)
    is_compiling, steps, frame_at = hook.is_compiling, hook.steps, sys._getframe

    def before_step(optimizer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_compiling() and hook.alive:
            try:
                training.before_step(frame_at(1), args, kwargs)
            except Exception as error:
                hook.fail(error, before_step)

    def after_step(optimizer: object, args: object, kwargs: object) -> None:
        if is_compiling():
            steps.compiled = optimizer  # replayed after each run of the graph, without a guard
        elif hook.alive:
            try:
                training.after_step(frame_at(1), optimizer)
            except Exception as error:
                hook.fail(error, after_step)

    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(before_step)
    optimizers.register_optimizer_step_post_hook(after_step)
    hook.wrap(optimizers.Optimizer, "__init__", training.create)
    # TorchScript knows the public `backward` by its identity, so prefer the function under it.
    private = hasattr(torch.autograd, "_engine_run_backward")
    hook.wrap(torch.autograd, "_engine_run_backward" if private else "backward", training.backward)
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    hook.wrap(scaler, "step", training.scaled_step)
    hook.wrap(torch.cuda.CUDAGraph, "capture_begin", training.begin_graph)
    hook.wrap(torch.cuda.CUDAGraph, "replay", training.replay)
