"""Patch each watched module once it is imported, and choose who listens."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from . import dynamo, loaders, program, stalls, training, workers
from .listeners.capture import CaptureControl
from .listeners.rehearsal import Rehearsal
from .listeners.trial import Trial, obey
from .marks import MarkWriter
from .messages import own_order
from .places import Places
from .runtime import Hook
from .sampler import Sampler
from .standby import await_turn
from .state import own_state_file

_hook: Hook | None = None
_capture: CaptureControl | None = None
_rehearsal: Rehearsal | None = None
_waiting: list[ModuleType] = []


def attach(module: ModuleType, *, on_gpu: bool) -> None:
    _waiting.append(module)
    if on_gpu:
        _start_sampler()
    if _hook is None and module.__name__ == "torch":
        try:
            _listen(module)
        except Exception as error:
            if "multiprocessing.forkserver" not in sys.modules:  # nsys does not follow its workers.
                own_state_file().say(f"The hook could not start: {error!r}. Steps are not marked.")
    while _hook and _waiting:
        _hook.safely(_patch, _hook, _waiting.pop())


def _listen(torch: Any) -> None:
    global _hook, _capture, _rehearsal
    if (order := own_order()) and order.timed:
        hook = Hook(torch, Places(os.getcwd(), order.libraries))
        _rehearsal = Rehearsal(hook, order) if order.rehearsed else None
        hook.safely((_rehearsal or Trial(hook, order)).listen)
    else:
        state = (shared := own_state_file()).read()
        workers.patch_worker(torch, shared.folder)
        _capture = CaptureControl(hook := Hook(torch, Places(state.cwd, state.libraries)), shared)
    _hook = hook


@cache
def _start_sampler() -> None:
    with suppress(OSError):
        if (state := (shared := own_state_file()).read()).samples:
            Sampler(shared, MarkWriter(), Places(state.cwd, state.libraries)).start()


def _patch(hook: Hook, module: ModuleType) -> None:
    if module.__name__ == "torch":
        loaders.patch(hook)
        training.patch(hook)
        if _capture:
            stalls.patch(_capture)
            program.patch(_capture)
        if order := own_order():
            obey(hook, order)
            if order.standby:
                await_turn(hook, order, _capture.count if _capture else None)
    elif module.__name__ == "torch._dynamo":
        dynamo.hide_hook(module)
        if _capture:
            _capture.work.compiler_loaded()
    elif _capture and module.__name__ == "transformers.generation.utils":
        _capture.work.generator_loaded(module)
    elif _capture and module.__name__ == "nvtx":
        program.patch_nvtx(hook, module)
    elif _capture and module.__name__ == "safetensors.torch":
        stalls.patch_safetensors(_capture, module)
    elif _rehearsal and module.__name__ == "safetensors.torch":
        _rehearsal.patch_safetensors(module)
