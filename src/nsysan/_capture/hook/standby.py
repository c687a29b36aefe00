"""In a run that was started ahead of its turn: wait, before anything is put on the GPU."""

from __future__ import annotations

import importlib
import json
import os
import time
from collections.abc import Callable

from .messages import READY, TURN, Order, note, run_file
from .runtime import Hook

_POLL_S = 0.02


def await_turn(hook: Hook, order: Order, recount: Callable[[int, int], None] | None) -> None:
    """The turn brings the counts of steps, which were not known at the start."""
    cuda, start_cuda = hook.torch.cuda, hook.torch.cuda._lazy_init
    has_turn = False

    def wait(*_: object) -> None:
        nonlocal has_turn
        if has_turn:
            return
        if order.trains:  # Any optimizer would, which takes seconds.
            importlib.import_module("torch._dynamo")
        note(READY, b"")
        while not os.path.exists(run_file(TURN)):
            time.sleep(_POLL_S)
        has_turn, cuda._lazy_init = True, start_cuda
        with open(run_file(TURN), encoding="utf-8") as file:
            vars(order).update(json.load(file))
        if recount:
            recount(order.warmup, order.steps)

    def _lazy_init() -> None:
        hook.safely(wait)
        start_cuda()

    cuda._lazy_init = _lazy_init
    hook.on_epoch.append(wait)  # Workers that start before the turn would be timed through it.
