"""Notice what the program does for the profiler by itself."""

from __future__ import annotations

import re
from types import ModuleType
from typing import Any

from .listeners.capture import CaptureControl
from .runtime import After, Before, Hook
from .step_names import names_step
from .torch_profiler import TorchMembership

_NUMBERED = re.compile(r"((?:\w*[ _])?[a-z]+)[ _:#=-]*\d+", re.IGNORECASE)


def patch(capture: CaptureControl) -> None:
    hook, torch = capture.hook, capture.hook.torch

    def start(*_: object) -> None:
        capture.program_starts()

    def stop(*_: object) -> After:
        return lambda _: capture.program_stops()

    # Both are common, and the first calls the second.
    hook.wrap(torch.cuda.profiler, "start", start)
    hook.wrap(torch.cuda.profiler, "stop", stop)
    runtime = getattr(torch._C, "_cudart", None)
    hook.wrap(runtime, "cudaProfilerStart", start)
    hook.wrap(runtime, "cudaProfilerStop", stop)
    for name in ("range_push", "range_start"):
        hook.wrap(torch.cuda.nvtx, name, _watch(hook, 0, "msg"))
    if isinstance(membership := capture.membership, TorchMembership):

        def stand_aside(*_: object) -> None:
            if membership.displace():
                capture.abandon()

        hook.wrap(torch.autograd.profiler.profile, "_prepare_trace", stand_aside)
        hook.wrap(torch.autograd.profiler.emit_nvtx, "__enter__", _if_enabled(stand_aside))


def _if_enabled(before: Before) -> Before:
    return lambda args, _: before() if args[0].enabled else None


def patch_nvtx(hook: Hook, nvtx: ModuleType) -> None:
    for name in ("push_range", "start_range"):
        hook.wrap(nvtx, name, _watch(hook, 0, "message"), getattr(nvtx, "nvtx", None))
    hook.wrap(getattr(nvtx, "annotate", None), "__init__", _watch(hook, 1, "message"))


def _watch(hook: Hook, position: int, keyword: str) -> Before:
    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name = args[position] if len(args) > position else kwargs.get(keyword)
        found = _NUMBERED.fullmatch(name) if isinstance(name, str) else None
        if found and names_step(found[1]) and hook.on_loop_thread():
            hook.steps.own_range(found[1])

    return before
