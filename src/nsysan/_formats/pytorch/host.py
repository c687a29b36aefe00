"""Threads, ranges and overhead."""

from typing import TypeAlias

import numpy as np

from nsysan._base.intervals import Array
from nsysan._formats.pytorch import names
from nsysan._formats.pytorch.rows import Collector
from nsysan._model.events import NONE, HostRanges, Overheads, Spans, Thread
from nsysan._model.names import is_full_queue, is_loading

Columns: TypeAlias = dict[str, Array]

_NEXT_CALL_NS = 100_000


def read_threads(
    found: Collector, ranges: Columns, texts: list[str], pids: list[int]
) -> list[Thread]:
    """In the order of the collector's codes."""
    backward = np.array([text.startswith(names.AUTOGRAD) for text in texts], bool)
    runs_backward = set(np.unique(ranges["thread"][backward[ranges["name"]]]).tolist())
    process = {pid: index for index, pid in enumerate(pids)}
    threads = []
    for (pid, tid), code in found.threads.items():
        # A new thread is first listed under the name of the one that made it.
        name = max(found.thread_names[pid, tid], key=_name_rank, default=None)
        # The main thread runs the backward pass of CPU tensors itself.
        autograd = (name or "").startswith("pt_autograd") or (code in runs_backward and tid != pid)
        threads.append(Thread(process[pid], tid, name, autograd))
    return threads


def _name_rank(name: str) -> tuple[bool, bool, str]:
    return name != "pt_main_thread", name.startswith("pt_"), name


def read_ranges(read: Columns, texts: list[str], old_operators: bool) -> HostRanges:
    keys, inverse = np.unique(read["name"] * 2 + read["annotation"], return_inverse=True)
    kinds = [(texts[key // 2], key % 2 == 1) for key in keys.tolist()]
    old = not read["annotation"].any() and (
        old_operators or any(names.is_torchs_annotation(name) for name, _ in kinds)
    )
    role = np.array([names.role(name, annotation, old) for name, annotation in kinds], np.int8)
    color, site = np.full((2, len(inverse)), NONE, np.int32)
    return HostRanges(
        read["start"], read["end"], read["thread"], read["name"], role[inverse], color, site
    )


def read_overheads(read: Columns, texts: list[str], calls: Spans) -> Overheads:
    """Kineto names no thread. Overhead arises in a CUDA call or just before one: take that call's.

    What lies near no call held up no launch, and is left out.
    """
    if not len(calls) or not len(read["start"]):
        return Overheads.empty()
    by_end = np.argsort(calls.end, kind="stable")
    call = by_end[np.minimum(np.searchsorted(calls.end[by_end], read["end"]), len(calls) - 1)]
    near = (calls.end[call] >= read["end"]) & (calls.start[call] <= read["end"] + _NEXT_CALL_NS)
    labels = [texts[name] for name in read["name"].tolist()]
    by_profiler = np.array([not is_loading(label) for label in labels], bool)
    rows = Overheads(read["start"], read["end"], calls.thread[call], read["name"], by_profiler)
    return rows[near & np.array([not is_full_queue(label) for label in labels], bool)]
