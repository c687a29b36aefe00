"""One step's FLOPs, tokens and tensors."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from threading import get_ident
from typing import Any

from ..runtime import After, Hook
from . import tokens
from .operators import STOPPED, OperatorCount
from .record import Probe, Trained
from .watch import TOO_LONG, Watch

_MOST_CALLS, _MOST_TRAINED = 30_000, 20
_PROFILED = "The program runs PyTorch Profiler itself."
_NESTED = "The program uses nested tensors."  # The profiler prints an error for each.


class Census(Watch):
    def __init__(self, hook: Hook) -> None:
        super().__init__(hook)
        self.operators, self.decoding = OperatorCount(), tokens.Decoding()
        self.calls = self.checkpoints = self._depth = 0
        self.graphed = self._observing = self._recomputes = self._autocast = self._named = False
        self.gradients: set[tuple[int, int]] = set()
        self._latest: set[tuple[int, int]] = set()  # of those, the ones that were applied
        #: What the first model that takes tokens was given, and that model's id and class.
        self.batches: list[tokens.TextBatch] = []
        self.reader: tuple[int, type] | None = None
        self._lookups = Counter[int]()
        self._updated: dict[int, int] = {}  # elements, by parameter
        self._events: list[Any] = []
        self._uncounted: str | None = None
        self._found = Probe()

    def open(self, owner: Any = None) -> None:
        super().open()
        torch, autograd = self.torch, self.torch.autograd
        self.patch(torch.cuda.CUDAGraph, "replay", lambda *_: setattr(self, "graphed", True))
        if checkpoint := sys.modules.get("torch.utils.checkpoint"):
            self.patch(checkpoint, "_infer_device_type", self._checkpoint)
            self.patch(checkpoint._StopRecomputationError, "__init__", self._stops)
        for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
            for owner in (autograd.profiler, sys.modules.get("torch.autograd.profiler_legacy")):
                self.patch(owner, name, lambda *_: self.give_up(_PROFILED))
        if not self.compiled:
            nests = ("nested_tensor", "as_nested_tensor", "nested_tensor_from_jagged")
            for owner, name in (
                *((torch.nested, n) for n in nests),
                (torch, "_nested_tensor_from_mask"),
            ):
                self.patch(owner, name, lambda *_: self.give_up(_NESTED))
        self.patch(autograd.profiler.record_function, "__enter__", self._hide_range)
        if getattr(
            sys.modules.get("torch.nested._internal.nested_tensor"), "_tensor_id_counter", 0
        ):
            self.give_up(_NESTED)
        if autograd._profiler_enabled():
            self.give_up(_PROFILED)
        self.resume()

    def resume(self) -> None:
        if not self.alive or self._uncounted or self._observing or get_ident() != self.thread:
            return
        autograd, only_shapes = self.torch.autograd, (True, False, False, False, False)
        try:
            more = self.torch._C._profiler._ExperimentalConfig()
            config = autograd.ProfilerConfig(autograd.ProfilerState.CPU, *only_shapes, more)
            autograd._enable_profiler_legacy(config)
            self._observing = True
        except (AttributeError, TypeError, RuntimeError):
            self.give_up("This PyTorch lacks the profiler that counts them.")

    def pause(self) -> None:
        """Only its own thread can end the profiler, and not from inside a backward pass."""
        own = get_ident() == self.thread and self.torch._C._current_graph_task_id() == -1
        if self._observing and own:
            self._observing = False
            self._events += self.torch.autograd._disable_profiler_legacy()

    def give_up(self, reason: str) -> None:
        """On the FLOPs alone."""
        self._uncounted = self._uncounted or reason
        self.pause()
        self._events = []

    def close(self) -> None:
        super().close()
        self.pause()

    def enter(self, module: Any, args: Any, kwargs: dict[str, Any], again: bool) -> After | None:
        self.calls += 1
        if self.calls > _MOST_CALLS:
            self.give_up(TOO_LONG)
        self._recomputes |= again
        self._autocast |= self.torch._C._is_any_autocast_enabled()
        if not (self._depth or again):
            self._model(module, args, kwargs)
        self._depth += 1
        return partial(self._leave, module, args[0] if args else None)

    def note_gradients(self, optimizer: Any, *, updated: bool) -> None:
        for weight in _parameters([optimizer]):
            if (gradient := weight.grad) is not None:
                gradient = gradient._values() if gradient.is_sparse else _local(gradient)
                storages = self._storages([gradient])
                self.gradients |= storages
                if updated and id(weight) not in self._updated:
                    self._updated[id(weight)] = gradient.numel()
                    self._found.gradient_width = gradient.element_size()
                    self._latest |= storages

    def sum_up(self, probe: Probe, optimizers: list[Any]) -> Counter[int]:
        """Returns how many copies of weights autocast may make, by their size."""
        probe.batch, probe.checkpoint = self._found.batch, self._found.checkpoint
        self._count(probe)
        if self.batches and (self._named or self.operators.has_sequences):
            probe.text = tokens.each_step(self.batches, 1, self.decoding.tokens)
        modules = list(self.names)
        owned = [
            (weight, f"{name}.{key}", module)
            for module, name in modules
            for key, weight in module._parameters.items()
            if weight is not None
        ]
        buffers = (each for module, _ in modules for each in module._buffers.values())
        weights = [*(weight for weight, _, _ in owned), *buffers, *_parameters(optimizers)]
        probe.weights = _total(self._storages(weights)) or None
        if self._updated:
            probe.gradients, probe.gradient_width = _total(self._latest), self._found.gradient_width
            probe.trained = self._trained(owned)
        if optimizers:
            states = (each for optimizer in optimizers for each in optimizer.state.values())
            kept = (value for each in states if isinstance(each, dict) for value in each.values())
            probe.optimizer_state = _total(self._storages(kept))
        return Counter(
            2 * _local(weight).numel()
            for weight, _, module in owned
            if self._autocast and weight.dtype == self.torch.float32 and not self._is_table(module)
        )

    def _count(self, probe: Probe) -> None:
        count = self.operators
        while self._events:
            count.read(self._events.pop())
        flops, again = count.flops()
        if self.graphed:
            self.give_up("CUDA graphs hide their operators.")
        probe.collective_elements = None if self._uncounted else count.collective_elements
        if self.threaded:
            self.give_up("Modules run on several threads.")
        if count.uncounted or not flops:
            self.give_up(f"There is no formula for {count.uncounted or 'any of its operators'}.")
        if self._uncounted:
            probe.unknown["flops_per_step"] = self._uncounted
            return
        # A gradient penalty too has gradients on in its backward pass.
        again *= bool(self._recomputes or self.checkpoints)
        probe.flops, probe.attention = flops - again, count.attention
        if again or not self.compiled:
            probe.recomputed = again
        else:
            probe.unknown["recompute_share"] = "Compiled code hides what it recomputes."

    def _trained(self, owned: list[tuple[Any, str, Any]]) -> list[Trained]:
        elements, untouched = Counter[str](), Counter[str]()
        users, left = Counter(id(weight) for weight, _, _ in owned), dict(self._updated)
        for weight, name, module in owned:
            elements[name] += (count := left.pop(id(weight), 0))
            if id(module) in self._lookups and users[id(weight)] == 1 and not module.sparse:
                looked_up = self._lookups[id(module)] * module.embedding_dim
                untouched[name] += max(count - looked_up, 0)
        named = [
            Trained(n, size, untouched[n]) for n, size in (+elements).most_common(_MOST_TRAINED)
        ]
        rest = sum(self._updated.values()) - sum(each.elements for each in named)
        return named + [Trained("(others)", rest, 0)] * bool(rest)

    def _model(self, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        torch = self.torch
        self.names.of(module)
        if len(args) == 1 and type(args[0]) is dict:
            args, kwargs = (), {**args[0], **kwargs}
        given = [each for each in (*args, *kwargs.values()) if type(each) is torch.Tensor]
        if self._found.batch is None and given and given[0].dim():
            self._found.batch = given[0].size(0)
        if (ids := tokens.find_ids(torch, args, kwargs)) is None:
            return
        if (table := next(filter(self._is_table, module.modules()), None)) is None:
            return
        self.reader = self.reader or (id(module), type(module))
        if id(module) == self.reader[0] and not self.decoding.continues(torch, ids):
            self._named |= "input_ids" in kwargs
            self.batches.append(tokens.count(torch, ids, kwargs, table.padding_idx))

    def _leave(self, module: Any, given: Any, result: Any) -> None:
        self._depth -= 1
        torch = self.torch
        if type(given) is not torch.Tensor:
            return
        if self._is_table(module):
            self._lookups[id(module)] += given.numel()
        weight = module._parameters.get("weight")  # A parametrized one would be worked out anew.
        convolves = isinstance(module, torch.nn.modules.conv._ConvNd) and weight is not None
        if convolves and type(result) is torch.Tensor:
            key, known = str([list(given.shape), list(weight.shape)]), self.operators.convolutions
            if result.requires_grad or key not in known:
                known[key] = list(result.shape), given.requires_grad + weight.requires_grad

    def _is_table(self, module: Any) -> bool:
        return isinstance(module, (self.torch.nn.Embedding, self.torch.nn.EmbeddingBag))

    def _storages(self, tensors: Iterable[Any]) -> set[tuple[int, int]]:
        """Their addresses and sizes; in a job that uses a GPU, only those on it."""
        found, on_gpu = set(), self.torch.cuda._initialized
        for tensor in map(_local, tensors):
            if isinstance(tensor, self.torch.Tensor):
                with suppress(RuntimeError, ValueError):  # Lazy and sparse ones have no storage.
                    if tensor.is_cuda == on_gpu and not tensor.is_meta:
                        storage = tensor.untyped_storage()
                        found.add((storage.data_ptr(), storage.nbytes()))
        return found

    def _checkpoint(self, *_: object) -> None:
        self.checkpoints += 1
        if self._found.checkpoint is None:
            at = self.hook.places.fields(self.hook.places.here())
            self._found.checkpoint = f"{at['file']}:{at['line']}", str(at.get("via"))

    def _stops(self, *_: object) -> None:
        """Checkpointing has all it needs, and leaves the operator before that has run."""
        autograd = self.torch.autograd
        autograd._record_function_with_args_exit(autograd._record_function_with_args_enter(STOPPED))

    def _hide_range(self, *_: object) -> After | None:
        """A range that began under this profiler must not end under another."""
        if not self._observing:
            return None
        self.torch.autograd._enable_record_function(False)
        return lambda _: self.torch.autograd._enable_record_function(True)


def _parameters(optimizers: Iterable[Any]) -> list[Any]:
    return [p for each in optimizers for group in each.param_groups for p in group["params"]]


def _local(tensor: Any) -> Any:
    """This rank's part of a sharded one."""
    return getattr(tensor, "_local_tensor", tensor)


def _total(storages: set[tuple[int, int]]) -> int:
    return sum(size for _, size in storages)
