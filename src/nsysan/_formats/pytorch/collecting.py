"""All events of a file in one collector. A large file is shared out among processes."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from nsysan._base import memory
from nsysan._base.errors import NsysanError
from nsysan._formats.limits import MIB
from nsysan._formats.packing import packing_of
from nsysan._formats.pytorch.document import WHOLE, Share, WrongCut, documents, not_a_trace
from nsysan._formats.pytorch.rows import Collector

_SHARE_BYTES = 100 * MIB  # less is parsed before a process has paid for its start
_USUAL_PACKING = 14
_MOST_SHARES = 8  # each still reads all of the file


def collect(path: Path) -> Collector:
    found = _shared_out(path) or _collect(path, WHOLE)
    if found.seen and not found.has_events:
        raise not_a_trace(path)
    if found.seen and not found.by_pytorch:
        raise NsysanError(
            f"{path} holds trace events, but none of PyTorch Profiler's. Record with "
            "`nsysan profile`, or with torch.profiler.profile and its `export_chrome_trace(...)`."
        )
    return found


def _shared_out(path: Path) -> Collector | None:
    """None if it is not worth it, or fails: reading alone then succeeds, or says why not."""
    with path.open("rb") as file:
        size = path.stat().st_size * (_USUAL_PACKING if packing_of(file.read(8)) else 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (count := min(size // _SHARE_BYTES, cores or 1, _MOST_SHARES)) < 2:
        return None
    from multiprocessing import current_process

    from nsysan._base.pool import map_locally

    if current_process().name == "MainProcess":  # else the cores have other files to read
        with suppress(OSError):
            shares = [Share(number, count) for number in range(count)]
            parts = map_locally(partial(_try_share, path), shares, count, lambda: None)
            if len(whole := [part for part in parts if isinstance(part, Collector)]) == count:
                for part in whole[1:]:
                    whole[0].absorb(part)
                return whole[0]
    return None


def _try_share(path: Path, share: Share) -> Collector | None:
    with suppress(WrongCut, NsysanError, OSError, MemoryError):
        return _collect(path, share)
    return None


def _collect(path: Path, share: Share) -> Collector:
    found, allowed = Collector(), 0
    for document in documents(path, share):
        if document.trace_events is None:
            raise not_a_trace(path)
        found.add(document)
        if found.seen > 1000 and not found.has_events:
            break
        # Size says little beforehand: most of a file may be flows and arguments, which are skipped.
        if (need := _need(found, share)) > allowed:
            allowed = need + memory.FIXED
            if not memory.suffices(need) and found.counts["frames"] and share == WHOLE:
                found.drop_frames()
                allowed = need = _need(found, share)
            if not memory.suffices(need):
                raise NsysanError(
                    f"{memory.shortage(path, need, 'over')} A PyTorch Profiler trace is read "
                    "whole under any --window, so record fewer steps."
                )
    return found


def _need(found: Collector, share: Share) -> int:
    """Beyond what is held already."""
    ops, calls, ranges, frames = (
        found.counts[table] * share.among for table in ("ops", "calls", "ranges", "frames")
    )
    return memory.needed(ops, calls, ranges + frames) - found.size * share.among
