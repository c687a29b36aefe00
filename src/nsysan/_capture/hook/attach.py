"""Patch each watched module once it is imported."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType

from . import dynamo, loaders, program, stalls, training, workers
from .boot import GPU_LIBRARIES
from .marks import MarkWriter
from .places import Places
from .runtime import Hook
from .sampler import Sampler
from .state import own_state_file

_hook: Hook | None = None
_waiting: list[ModuleType] = []


def attach(module: ModuleType) -> None:
    global _hook
    _waiting.append(module)
    if module.__name__ in GPU_LIBRARIES:
        _start_sampler()
    if _hook is None and module.__name__ == "torch":
        try:
            workers.patch_worker(module, own_state_file().folder)
            _hook = Hook(module, own_state_file())
        except Exception as error:
            if "multiprocessing.forkserver" not in sys.modules:  # nsys does not follow its workers.
                own_state_file().say(f"The hook could not start: {error!r}. Steps are not marked.")
            return
        # nsys does not follow a fork, and the capture stays the parent's business.
        os.register_at_fork(after_in_child=_hook.forked)
    while _hook and _waiting:
        _hook.safely(_patch, _hook, _waiting.pop())


@cache
def _start_sampler() -> None:
    with suppress(OSError):
        if (state := (shared := own_state_file()).read()).samples:
            Sampler(shared, MarkWriter(), Places(state.cwd)).start()


def _patch(hook: Hook, module: ModuleType) -> None:
    if module.__name__ == "torch":
        loaders.patch(hook)
        workers.patch(hook)
        training.patch(hook)
        stalls.patch(hook)
        program.patch(hook)
    elif module.__name__ == "torch._dynamo":
        dynamo.hide_hook(module)
    elif module.__name__ == "nvtx":
        program.patch_nvtx(hook, module)
    elif module.__name__ == "safetensors.torch":
        stalls.patch_safetensors(hook, module)
