"""A PyTorch Profiler trace to events."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsysan._base.errors import NsysanError
from nsysan._base.redact import Redactor
from nsysan._formats import stacks
from nsysan._formats.assemble import Draft, assemble
from nsysan._formats.codes import ranked
from nsysan._formats.marks import MarkReader
from nsysan._formats.profilers import PYTORCH
from nsysan._formats.pytorch import places, tables
from nsysan._formats.pytorch.collecting import collect
from nsysan._formats.pytorch.document import damaged
from nsysan._formats.pytorch.rows import Collector, Columns
from nsysan._formats.pytorch.schema import Document, Event
from nsysan._formats.pytorch.values import integer
from nsysan._model.events import NONE, Capture, Events, Notice, OpKind, Ops, Spans, StreamWaits

_HOUR_NS = 3600 * 10**9
_WALL_CLOCK_NS = 10**17
_TIMED = ("ops", "calls", "ranges", "overheads")


def read_trace(path: Path, _span: object = None) -> Events:
    found = collect(path)
    about: Document[Event] = Document(**found.about)
    read = {table: found.take(table) for table in found.counts}
    lost = found.untimed + _drop_strays(read)
    if not len(read["ops"]["start"]):
        if lost:
            raise damaged(path, "no GPU event has a usable time")
        raise NsysanError(
            f"No GPU activity was recorded in {path}. Record with torch.profiler.profile("
            "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]), and check that the "
            "program used the GPU meanwhile."
        )
    zero = min(int(read[table]["start"].min()) for table in _TIMED if len(read[table]["start"]))
    for table in read.values():
        table["start"] -= zero
        table["end"] -= zero
    draft = _draft(found, read, _capture(about, zero, lost), about.device_properties)
    del read
    if found.frames_dropped:
        message = "The Python frames did not fit in memory, so findings name no function."
        draft.events.note("frames_dropped", message)
    return assemble(draft)


def _drop_strays(read: dict[str, Columns]) -> int:
    """CUPTI sometimes loses a timestamp, which puts the event at zero or years away."""
    starts = np.concatenate([read[table]["start"] for table in _TIMED])
    if not len(starts):
        return 0
    middle = int(np.partition(starts, len(starts) // 2)[len(starts) // 2])
    dropped = 0
    for name in (*_TIMED, "frames"):
        table = read[name]
        stray = (table["start"] == 0) & (middle > _HOUR_NS)
        for times in (table["start"], table["end"]):
            stray |= (times < middle - 24 * _HOUR_NS) | (times > middle + 24 * _HOUR_NS)
        if stray.any():
            dropped += int(stray.sum()) if name in _TIMED else 0
            table.update({name: column[~stray] for name, column in table.items()})
    return dropped


def _capture(about: Document[Event], zero: int, lost: int) -> Capture:
    base, job = integer(about.base_time_nanoseconds), about.distributed_info
    rank = integer(job.get("rank")) if type(job) is dict else NONE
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
        private_names=Redactor(names=[host] if type(host := about.host_name) is str else []).names,
    )


def _draft(found: Collector, read: dict[str, Columns], capture: Capture, properties: Any) -> Draft:
    ops, calls, frames, waits = (read[table] for table in ("ops", "calls", "frames", "waits"))
    hosts = places.read_hosts(found, [calls, read["ranges"], frames], read["ranges"])
    owner = places.owners(ops, calls, hosts)
    gpus = places.Gpus(ops, owner, hosts, properties)
    copies = tables.read_copies(found, ops, owner, hosts)
    marks = MarkReader()
    ranges = tables.read_ranges(found, read["ranges"], hosts, marks)
    strings, string_index = tables.read_strings(found, ops, calls, read["overheads"], vars(ranges))
    for table in (ops, calls, read["overheads"]):
        table["name"] = string_index[table["name"]]
    ranges.name = string_index[ranges.name]
    spans = Spans(calls["start"], calls["end"], hosts.thread[calls["lane"]], calls["name"])
    waiter = places.owners(waits, calls, hosts)
    waiting, recording = (gpus.find(waits, name, waiter) for name in ("stream", "record_stream"))
    stream_waits = StreamWaits(waits["call"], waiting, waits["record_call"], recording)
    grids = np.where(ops["kind"] == OpKind.KERNEL, ops["detail"], 0).astype(np.int32)
    merged = len({label for label, _ in hosts.pids}) > 1  # the metadata is then one rank's
    events = Events(
        replace(
            capture,
            ranged=marks.ranged is not False,
            facts=marks.facts,
            probes=marks.probes,
            unprofiled_steps_per_s=marks.unprofiled_steps_per_s,
            rank=None if merged else capture.rank,
            notices=(*capture.notices, *marks.notices),
        ),
        strings,
        gpus.devices,
        hosts.processes,
        hosts.threads,
        gpus.streams,
        Ops(ops["start"], ops["end"], ops["kind"], ops["name"], gpus.op_streams, ops["call"]),
        copies,
        spans,
        ranges=ranges,
        overheads=tables.read_overheads(read["overheads"], strings, spans),
        # A stream without work has no place in the model.
        stream_waits=stream_waits[(waiting != NONE) & (recording != NONE)],
        sites=list(marks.sites),
        load_grids=lambda: grids,
    )
    functions, function_index = ranked(found.functions.texts())
    thread, name = hosts.thread[frames["lane"]], function_index[frames["name"]]
    stacks.attach_calls(events, frames["start"], frames["end"], thread, name, functions)
    stacks.attach_workers(events, marks.worker_stacks)
    return Draft(events, calls["id"])
