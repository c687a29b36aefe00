"""Watch the first steps of the unedited job, to learn which fixes apply and on which lines."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ..facts import Facts, Line, ModelFacts, Region, Upload
from ..messages import Report
from ..places import line_of
from ..runtime import Hook, PlainMethod
from .check import checksum, tensors_in

_HELD_BATCHES, _MOST_ITEMS = 4, 100


class LineFinder:
    def __init__(self, hook: Hook, facts: Facts, step: Callable[[], int], *, trains: bool) -> None:
        self._hook, self._torch, self._places, self._found = hook, hook.torch, hook.places, facts
        self._watching, self._trains, self._step = False, trains, step
        self._batch_shapes: set[object] = set()
        # Holding on to these keeps their addresses from being given out again.
        self._batches: list[list[Any]] = []
        self._casts: list[Any] = []
        self._origins: dict[int, int] = {}  # by the address of each of those, that of its batch's
        self._uploaded: list[tuple[Any, int, int]] = []
        self._first_steps: dict[Line, object] = {}  # in which each line uploaded
        self._models: dict[int, Any] = {}
        self._names: dict[int, tuple[Any, str, Line]] = {}
        self._generators: list[bytes] = []  # their states, at the first backward pass
        self._shapes: dict[int, set[object]] = {}
        self._calls: list[list[tuple[FrameType, Line]]] = []  # since the last backward pass

    def listen(self) -> None:
        hook = self._hook
        hook.wrap(self._torch, "compile", self._compile)
        # By then the models exist, so that is where to learn what the program calls them.
        if self._trains:
            hook.on_optimizer.append(lambda _: self._learn_names(self._places.user_frames()))
        hook.on_batch.append(self._batch)
        hook.on_backward += [self._backward, self._update]
        hook.on_update.append(self._update)

    def watch(self) -> None:
        if self._watching:
            return
        self._watching = True
        hook = self._hook
        for name in ("to", "cuda", "type", "float", "double", "half", "long", "int"):
            original = getattr(self._torch.Tensor, name)
            watched = PlainMethod(self._torch, original, self._watch_moves(original))
            setattr(self._torch.Tensor, name, watched)

        def item(tensor: Any) -> Any:
            value = read(tensor)
            if not hook.is_compiling():
                hook.safely(self._read, value)
            return value

        read = self._torch.Tensor.item
        self._torch.Tensor.item = PlainMethod(self._torch, read, item)

        def before_module(module: Any, args: object) -> None:
            if not hook.is_compiling():
                hook.safely(self._call, module, args)

        self._torch.nn.modules.module.register_module_forward_pre_hook(before_module)

    def _counts(self) -> bool:
        """In training, validation does not."""
        return self._torch.is_grad_enabled() or not self._trains

    def _read(self, value: object) -> None:
        line, direct = self._places.user_line()
        if line and direct and (read := (line, type(value) is float)) not in self._found.reads:
            self._found.reads.append(read)

    def _batch(self, _: object, batch: Any) -> None:
        if not self._counts():
            return
        self._batch_shapes.add(tuple(_shapes(self._torch, batch)))
        if len(self._batches) < _HELD_BATCHES:
            tensors = [each for each in tensors_in(self._torch, batch) if _address(each)]
            earlier = {_address(each) for held in self._batches for each in held}
            self._found.buffer_reused |= any(_address(each) in earlier for each in tensors)
            self._batches.append(tensors)
            self._origins |= {_address(each): _address(each) for each in tensors}

    def _update(self, _: object) -> None:
        self._found.updates = sorted(
            {*self._found.updates, *map(line_of, self._places.user_frames())}
        )

    def _backward(self, _: object) -> None:
        """The forward pass lies in the innermost function that leads to both by different lines."""
        now = {frame: line_of(frame) for frame in self._places.user_frames()}
        calls, self._calls = self._calls, []
        self._generators = self._generators or _generators(self._torch)
        shared = (next((each for each in call if each[0] in now), None) for call in calls)
        # Not a call that followed the last update, as for validation.
        ahead = [each for each in shared if each and each[1].number < now[each[0]].number]
        if ahead:
            frame, start = ahead[0]
            end = max(line.number for each, line in ahead if each is frame)
            if (start, end) not in (region[:2] for region in self._found.regions):
                self._found.regions.append(Region(start, end, self._floats(frame)))

    def _floats(self, frame: FrameType) -> dict[str, str]:
        def has_floats(value: Any) -> bool:
            with suppress(RecursionError):
                return any(each.is_floating_point() for each in tensors_in(self._torch, value))
            return False

        values = {**frame.f_globals, **frame.f_locals}
        values |= {f"self.{n}": v for n, v in getattr(values.get("self"), "__dict__", {}).items()}
        found: dict[str, str] = {}
        for name, value in values.items():
            if isinstance(value, self._torch.Tensor):
                found |= {name: "tensor"} if value.is_floating_point() else {}
            elif isinstance(value, (tuple, list, dict)) and len(value) < _MOST_ITEMS:
                found |= {name: "nest"} if name[:2] != "__" and has_floats(value) else {}
            elif any(map(self._torch.is_tensor, getattr(value, "__dict__", {}).values())):
                found[name] = "object"
        return found

    def read(self, report: Report) -> None:
        torch, found = self._torch, self._found
        found.models = [self._describe(model) for model in self._models.values()]
        found.draws = not self._generators or self._generators != _generators(torch)
        found.changed_after_upload = any(
            tensor._version != version or checksum(torch, tensor) != before
            for tensor, version, before in self._uploaded
        )
        sent = {self._origins[_address(tensor)] for tensor, _, _ in self._uploaded}
        first = self._batches[0] if self._batches else []
        found.not_uploaded = sum(_address(each) not in sent for each in first) if first else None
        if not self._trains:
            found.calls = sorted({line for call in self._calls for _, line in call})
            for frame, line in {call[0][1]: call[0] for call in self._calls}.values():
                found.regions.append(Region(line, line.number, self._floats(frame)))
        if "torchmetrics" in sys.modules:
            modules = (e for e in gc.get_objects() if issubclass(type(e), torch.nn.Module))
            checked = (each for each in modules if vars(each).get("validate_args") is True)
            found.checked_metrics = sorted({type(each).__name__ for each in checked})

    def _compile(self, *_: object) -> None:
        line, direct = self._places.user_line()
        if direct:
            self._found.compiled, self._found.compiled_at = True, line

    def _learn_names(self, frames: list[FrameType]) -> None:
        for frame in frames:
            for name, module in self._modules_in(frame):
                known = self._names.get(id(module))
                nearer = known and name.count(".") <= known[1].count(".")
                if known is None or (nearer and len(self._found.optimizers) <= 1):
                    self._names[id(module)] = module, name, line_of(frame)

    def _modules_in(self, frame: FrameType) -> list[tuple[str, Any]]:
        found = []
        for name, value in {**frame.f_globals, **frame.f_locals}.items():
            is_module = issubclass(type(value), self._torch.nn.Module)
            if is_module:
                found.append((name, value))
            if is_module or name == "self":
                members = getattr(value, "__dict__", {})
                found += [
                    (f"{name}.{member}", each)
                    for member, each in {**members, **members.get("_modules", {})}.items()
                    if issubclass(type(each), self._torch.nn.Module) and member.isidentifier()
                ]
        return found

    def _call(self, module: Any, args: object) -> None:
        torch, hook = self._torch, self._hook
        if not self._counts():
            return
        if torch._C._current_graph_task_id() != -1:
            self._found.recomputes = True
            return
        code = getattr(getattr(type(module), "forward", None), "__code__", None)
        if code and self._places.is_users(code.co_filename):
            line = Line(os.path.realpath(code.co_filename), code.co_firstlineno)
            self._found.forwards += [line] if line not in self._found.forwards else []
        # Some programs turn autocast off by asking it for float32.
        lowered = getattr(torch, "get_autocast_dtype", str)("cuda") != torch.float32
        self._found.autocast |= torch._C._is_any_autocast_enabled() and lowered
        self._found.compiled |= hasattr(module, "_orig_mod")
        self._found.compiled |= getattr(module, "_compiled_call_impl", None) is not None
        stack = traceback.walk_stack(sys._getframe())
        outermost = sum(frame.f_code.co_name == "_call_impl" for frame, _ in stack) <= 1
        if outermost and hook.on_loop_thread() and next(module.parameters(), None) is not None:
            inner = getattr(module, "_orig_mod", module)
            self._models[id(inner)], frames = inner, self._places.user_frames()
            self._shapes.setdefault(id(inner), set()).add(tuple(_shapes(torch, args)))
            trainable = any(each.requires_grad for each in inner.parameters())
            self._found.keeps_graph |= torch.is_grad_enabled() and trainable
            if not self._found.optimizers:  # The program updates its weights by hand, or never.
                self._learn_names(frames)
            if frames:
                self._calls.append([(frame, line_of(frame)) for frame in frames])

    def _watch_moves(self, original: Any) -> Any:
        hook = self._hook

        def move(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            moved = original(tensor, *args, **kwargs)
            if not (hook.is_compiling() or isinstance(moved, str)):  # the name of its type
                blocking = not kwargs.get("non_blocking") and not any(a is True for a in args)
                hook.safely(self._moved, tensor, moved, blocking)
            return moved

        return move

    def _moved(self, tensor: Any, moved: Any, blocking: bool) -> None:
        if not self._hook.on_loop_thread():
            return
        if tensor.is_cuda == moved.is_cuda:
            if moved is not tensor and (origin := self._origins.get(_address(tensor))):
                self._casts.append(moved)
                self._origins[_address(moved)] = origin
            return
        found, (line, direct) = self._found, self._places.user_line()
        if tensor.is_cuda:
            found.downloads += [line] if line and line not in found.downloads else []
            return
        from_loader = _address(tensor) in self._origins
        if from_loader:
            self._uploaded.append((tensor, tensor._version, checksum(self._torch, tensor)))
        later_batch = len(self._batches) >= _HELD_BATCHES and not from_loader
        if line and direct and not later_batch:
            upload = Upload(line, from_loader, blocking, tensor.is_pinned())
            step = len(self._batches), self._step()
            # A line that only one step runs, as for sampling, is not the loop's.
            recurs = self._first_steps.setdefault(line, step) != step
            if (recurs or from_loader or upload.pinned) and upload not in found.uploads:
                found.uploads.append(upload)
                callers = map(line_of, self._places.user_frames()[1:])
                found.uploaders = sorted({*found.uploaders, *callers})

    def _describe(self, model: Any) -> ModelFacts:
        torch = self._torch
        _, name, line = self._names.get(id(model), (None, None, None))
        weights = list(model.parameters())
        convolves = any(isinstance(each, torch.nn.modules.conv._ConvNd) for each in model.modules())
        channels_first = any(
            each.dim() == 4 and not each.is_contiguous(memory_format=torch.channels_last)
            for each in weights
        )
        channels_first &= not any(each.dim() == 5 for each in weights)  # `.to()` would raise
        float32 = any(each.dtype == torch.float32 for each in weights)
        forward = getattr(type(model), "forward", None)  # A scripted model's class has none.
        stock = getattr(forward, "__module__", "").startswith("torch.nn.modules.")
        can_wrap = hasattr(sys.modules.get("torch._dynamo.config"), "wrap_top_frame")
        fixed = len(self._shapes[id(model)]) == 1 and len(self._batch_shapes) <= 1
        traits = convolves, channels_first, fixed, stock and can_wrap
        return ModelFacts(name, line, float32, *traits)


def _generators(torch: Any) -> list[bytes]:
    sides = [torch, torch.cuda] if torch.cuda.is_initialized() else [torch]
    return [bytes(each.get_rng_state().tolist()) for each in sides]


def _shapes(torch: Any, nest: Any) -> list[tuple[int, ...]]:
    return [tuple(each.shape) for each in tensors_in(torch, nest) if not each.is_nested]


def _address(tensor: Any) -> int:
    """Of its memory, or 0 if it has none of the plain kind."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError):
        return 0
