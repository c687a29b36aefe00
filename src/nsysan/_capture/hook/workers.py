"""Sample the stacks of a DataLoader's forked workers, which no profiler follows."""

from __future__ import annotations

import _thread
import gc
import glob
import json
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .marks import MarkWriter, event
from .places import USER, Places

if TYPE_CHECKING:
    from .runtime import After, Hook

_PERIOD_S = 0.005
_SAVE_EVERY = 20  # samples; a worker can be ended at any moment
_MOST_SAMPLES = 2000
_MOST_TRIES = 100_000
_MOST_STACKS = 60
_FETCHER = os.path.join("utils", "data", "_utils", "fetch.py")


def patch(hook: Hook) -> None:
    starting: list[str] = []

    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> After:
        loader = args[1] if len(args) > 1 else kwargs["loader"]
        starting[:] = [os.path.join(hook.shared.folder, f"worker-{os.getpid()}-{id(loader)}")]
        return starting.clear

    def in_child() -> None:
        if starting:
            # Else a sample waits for a call that frees the GIL, and is charged to that.
            sys.setswitchinterval(_PERIOD_S / 25)
            with suppress(RuntimeError):  # not `threading`, which the program can see
                _thread.start_new_thread(_sample, (_thread.get_ident(), starting.pop()))

    hook.wrap(hook.torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__init__", start)
    os.register_at_fork(after_in_child=in_child)


def _sample(thread: int, stem: str) -> None:
    stacks: Counter[tuple[tuple[str, str, int], ...]] = Counter()
    taken, path = 0, f"{stem}-{os.getpid()}"
    with suppress(Exception):
        for _ in range(_MOST_TRIES):
            time.sleep(_PERIOD_S)
            if stack := _inside_fetch(thread):
                stacks[stack] += 1
                taken += 1
                if taken % _SAVE_EVERY == 0:
                    with open(path, "w", encoding="utf-8") as file:
                        json.dump(list(stacks.items()), file)
                    os.replace(path, f"{path}.json")
                if taken == _MOST_SAMPLES:
                    return


def _inside_fetch(thread: int) -> tuple[tuple[str, str, int], ...]:
    """The innermost first. Empty while the worker waits for its next task."""
    # Before 3.12, reading a frame can set off a collection, in which its thread returns and frees
    # it: a crash. Not gc.disable(), whose state the program may save and restore meanwhile.
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        frame, stack = sys._current_frames().get(thread), []
        while frame is not None:
            stack.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 0))
            if stack[-1][0] == "fetch" and stack[-1][1].endswith(_FETCHER):
                return tuple(stack)
            frame = frame.f_back
        return ()
    finally:
        gc.set_threshold(*thresholds)


def mark_samples(folder: str, marks: MarkWriter, places: Places) -> None:
    """Those of this process's busiest loader. Call it just before the capture ends."""
    loaders: dict[str, Counter[str]] = {}
    for path in glob.glob(os.path.join(glob.escape(folder), f"worker-{os.getpid()}-*.json")):
        with open(path, encoding="utf-8") as file:
            counts = {json.dumps(stack): count for stack, count in json.load(file)}
        loaders.setdefault(path.rpartition("-")[0], Counter()).update(counts)
    busiest = max(loaders.values(), key=lambda each: sum(each.values()), default=Counter[str]())
    for text, count in busiest.most_common(_MOST_STACKS):
        stack = [
            [name, places.shown(path), line, places.owner(path) == USER]
            for name, path, line in json.loads(text)
        ]
        marks.mark(event("worker_stack", samples=count, stack=stack))
