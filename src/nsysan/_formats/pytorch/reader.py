"""A PyTorch Profiler trace to events."""

from pathlib import Path
from typing import Any

import numpy as np

from nsysan._base import memory
from nsysan._base.errors import NsysanError
from nsysan._formats.assemble import Draft, assemble
from nsysan._formats.codes import ranked
from nsysan._formats.pytorch import tables
from nsysan._formats.pytorch.document import not_a_trace, stream
from nsysan._formats.pytorch.format import PYTORCH
from nsysan._formats.pytorch.rows import Collector, integer
from nsysan._formats.pytorch.source import damaged
from nsysan._formats.pytorch.tables import Columns
from nsysan._model.events import NONE, Capture, Events, Notice, OpKind, Ops, Process, Spans

_HOUR_NS = 3600 * 10**9
_WALL_CLOCK_NS = 10**17
_LABELS = {OpKind.MEMCPY: "memcpy", OpKind.MEMSET: "memset"}


def read_trace(path: Path) -> Events:
    found, allowed = Collector(), 0

    def take(events: list[Any], share: float) -> None:
        nonlocal allowed
        found.add(events)
        if found.seen > 1000 and not found.has_events:
            raise not_a_trace(path)
        # Size says little beforehand: most of a file may be Python frames, which are not kept.
        need = memory.needed(len(found.ops), len(found.calls), len(found.ranges))
        if need > allowed:
            allowed = need + memory.FIXED
            if not memory.suffices(need - found.size):
                raise NsysanError(
                    f"{memory.shortage(path, int(need / share) - found.size)} A PyTorch Profiler "
                    "trace is read whole under any --window, so record fewer steps."
                )

    metadata = stream(path, take)
    if found.seen and not found.has_events:
        raise not_a_trace(path)
    if found.seen and not found.by_pytorch:
        raise NsysanError(
            f"{path} holds trace events, but none of PyTorch Profiler's. Record with "
            "`nsysan profile`, or with torch.profiler.profile and its `export_chrome_trace(...)`."
        )
    collected = [rows.take() for rows in (found.ops, found.calls, found.ranges, found.overheads)]
    lost = found.untimed + _drop_strays(collected)
    if not len(collected[0]["start"]):
        if lost:
            raise damaged(path, "no GPU event has a usable time")
        raise NsysanError(
            f"No GPU activity was recorded in {path}. Record with torch.profiler.profile("
            "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]), and check that the "
            "program used the GPU meanwhile."
        )
    zero = min(int(table["start"].min()) for table in collected if len(table["start"]))
    for table in collected:
        table["start"] -= zero
        table["end"] -= zero
    draft = _draft(found, collected, _capture(metadata, zero, lost), metadata["deviceProperties"])
    del collected
    return assemble(draft)


def _drop_strays(collected: list[Columns]) -> int:
    """CUPTI sometimes loses a timestamp, which puts the event at zero or years away."""
    starts = np.concatenate([table["start"] for table in collected])
    if not len(starts):
        return 0
    middle = int(np.quantile(starts, 0.5, method="higher"))
    dropped = 0
    for table in collected:
        stray = (table["start"] == 0) & (middle > _HOUR_NS)
        for times in (table["start"], table["end"]):
            stray |= (times < middle - 24 * _HOUR_NS) | (times > middle + 24 * _HOUR_NS)
        if stray.any():
            dropped += int(stray.sum())
            table.update({name: column[~stray] for name, column in table.items()})
    return dropped


def _capture(metadata: dict[str, Any], zero: int, lost: int) -> Capture:
    base, rank = integer(metadata["baseTimeNanoseconds"]), integer(metadata["distributedInfo.rank"])
    epoch = zero if zero > _WALL_CLOCK_NS else base + zero if base > 0 else None
    message = (
        f"Events without a usable time are left out ({lost}). Lost kernels look like idle time."
    )
    return Capture(
        profiler=PYTORCH,
        ranged=True,
        has_os_calls=False,
        epoch_ns=epoch,
        rank=None if rank == NONE else rank,
        notices=(Notice("dropped_events", message),) if lost else (),
    )


def _draft(found: Collector, collected: list[Columns], capture: Capture, properties: Any) -> Draft:
    """Every list is sorted, so that the order of events does not show in a result."""
    ops, calls, ranges, overheads = collected
    copies = tables.read_copies(ops, found.names.texts)
    for kind, label in _LABELS.items():
        if (rows := ops["kind"] == kind).any():
            ops["name"][rows] = found.names.add(label)
    pids = sorted({pid for pid, _ in found.threads}) or [0]
    threads = tables.read_threads(found, ranges, found.names.texts, pids)
    caller = np.array([thread.process for thread in threads], np.int32)[calls["thread"]]
    _, thread_index = ranked(list(found.threads))
    strings, string_index = ranked(found.names.texts)
    for table in collected:
        table["name"] = string_index[table["name"]]
    for table in (calls, ranges):
        table["thread"] = thread_index[table["thread"]]

    owner = tables.owners(ops["call"], calls["id"], caller)
    devices, streams, stream_index = tables.read_streams(ops, owner, properties)
    waits = found.waits.take()
    kinds = ops["kind"].astype(np.int8)
    grids = np.where(kinds == OpKind.KERNEL, ops["detail"], 0).astype(np.int32)
    spans = Spans(calls["start"], calls["end"], calls["thread"], calls["name"])
    events = Events(
        capture,
        strings,
        devices,
        [Process(pid) for pid in pids],
        sorted(threads, key=lambda thread: (thread.process, thread.tid)),
        streams,
        Ops(ops["start"], ops["end"], kinds, ops["name"], stream_index, ops["call"]),
        copies,
        spans,
        ranges=tables.read_ranges(ranges, strings, found.old_operators),
        overheads=tables.read_overheads(overheads, strings, spans),
        stream_waits=tables.read_waits(
            waits, tables.owners(waits["call"], calls["id"], caller), devices, streams
        ),
        load_grids=lambda: grids,
    )
    return Draft(events, calls["id"])
