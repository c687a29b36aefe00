"""Wait for torch to be imported. A process that never imports it pays for nothing else."""

from __future__ import annotations

import os
import sys

from . import flags

TYPE_CHECKING = False  # Importing typing would cost more than all of this file.
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

#: Without torch there are no steps to mark, but there are stacks to sample.
_GPU_LIBRARIES = ("torch", "jax", "tensorflow", "cupy", "numba.cuda", "cuda.bindings", "warp")
_PATCHED = "torch._dynamo", "nvtx", "safetensors.torch", "transformers.generation.utils"
_WATCHED = (*_GPU_LIBRARIES, *_PATCHED)


class _Watcher:
    def __init__(self, attach: Callable[[ModuleType], None], watched: Container[str]) -> None:
        self._attach, self._watched = attach, watched
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._watched or name in self._searching:
            return None
        self._searching.add(name)  # Another finder may delegate in turn.
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    _attach_after_loading(spec, self._attach)
                    return spec
            return None
        finally:
            self._searching.discard(name)


def _attach_after_loading(spec: ModuleSpec, attach: Callable[[ModuleType], None]) -> None:
    loader = spec.loader
    if loader is None or isinstance(loader, type) or not hasattr(loader, "__dict__"):
        return
    load = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        vars(loader).pop("exec_module", None)
        load(module)
        try:
            attach(module)
        except Exception:  # `attach` reports its own failures, unless the run's folder is gone.
            return

    vars(loader)["exec_module"] = exec_module


def _attach(module: ModuleType) -> None:
    from .attach import attach

    attach(module, on_gpu=module.__name__ in _GPU_LIBRARIES)


def install() -> None:
    if any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        return  # A trial under a profiler has the hook on its path twice.
    if run := os.environ.get("NSYSAN_RUN"):
        from . import bytecode, edited, messages, reached, redirect

        if order := messages.own_order():
            bytecode.keep_in(order.bytecode)
            edited.install(order.sources)
        if order and order.rehearsed:
            reached.install(order.traced)
        if os.path.isdir(os.path.join(run, "shadow")):
            redirect.install(run)
            sys.meta_path.insert(0, _Watcher(redirect.patch_native, redirect.NATIVE))
    sys.meta_path[:0] = [_Watcher(_attach, _WATCHED), _Watcher(flags.patch, flags.PARSERS)]
