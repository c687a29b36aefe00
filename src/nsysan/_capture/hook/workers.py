"""Sample the stacks of a DataLoader's workers, however they were started."""

from __future__ import annotations

import _thread
import functools
import glob
import json
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from .marks import MarkWriter, event
from .places import Places
from .sampling import Stack, in_background, stacks

_PERIOD_S = 0.005
_SAVE_EVERY = 20  # samples; a worker can be ended at any moment
_MOST_SAMPLES = 2000
_MOST_TRIES = 100_000
_MOST_STACKS = 60
_FETCHER = os.path.join("utils", "data", "_utils", "fetch.py")
#: A worker knows its loader only by the seed of the iterator that started it.
_loaders: dict[str, int] = {}


def note_iterator(loader: Any, iterator: Any) -> None:
    _loaders.setdefault(str(getattr(iterator, "_base_seed", None)), loader.number)


def patch_worker(torch: Any, folder: str) -> None:
    """Apart from the hook, which rests in a forked process and cannot start in a fork server's."""
    data, sampled = torch.utils.data, set[int]()
    fetcher = data._utils.fetch._BaseDatasetFetcher
    original = fetcher.__init__

    @functools.wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        with suppress(Exception):
            if (worker := data.get_worker_info()) and os.getpid() not in sampled:
                sampled.add(os.getpid())
                parent = sys.modules["multiprocessing"].parent_process().pid
                name = f"worker-{parent}-{worker.seed - worker.id}-{os.getpid()}"
                # Else a sample waits for a call that frees the GIL, and is charged to that.
                sys.setswitchinterval(_PERIOD_S / 25)
                in_background(_sample, _thread.get_ident(), os.path.join(folder, name))
        original(*args, **kwargs)

    fetcher.__init__ = __init__


def _sample(thread: int, path: str) -> None:
    counts: Counter[Stack] = Counter()
    taken = 0
    with suppress(Exception):
        for _ in range(_MOST_TRIES):
            time.sleep(_PERIOD_S)
            if stack := _inside_fetch(stacks().get(thread, ())):
                counts[stack] += 1
                taken += 1
                if taken % _SAVE_EVERY == 0:
                    with open(path, "w", encoding="utf-8") as file:
                        json.dump(list(counts.items()), file)
                    os.replace(path, f"{path}.json")
                if taken == _MOST_SAMPLES:
                    return


def _inside_fetch(stack: Stack) -> Stack:
    """Empty while the worker waits for its next task."""
    for depth, (name, path, _) in enumerate(stack, 1):
        if name == "fetch" and path.endswith(_FETCHER):
            return stack[:depth]
    return ()


def mark_samples(folder: str, marks: MarkWriter, places: Places) -> None:
    """Those of this process's busiest loader. Call it just before the capture ends."""
    loaders: dict[int | None, Counter[str]] = {}
    for path in glob.glob(os.path.join(glob.escape(folder), f"worker-{os.getpid()}-*.json")):
        with open(path, encoding="utf-8") as file:
            counts = {json.dumps(stack): count for stack, count in json.load(file)}
        loaders.setdefault(_loaders.get(path.split("-")[-2]), Counter()).update(counts)
    busiest = max(loaders.values(), key=lambda each: sum(each.values()), default=Counter[str]())
    for text, count in busiest.most_common(_MOST_STACKS):
        marks.mark(event("worker_stack", samples=count, stack=places.listed(json.loads(text))))
