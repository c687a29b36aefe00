"""An export to events."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nsysan._base import progress
from nsysan._base.arrays import Array, gather
from nsysan._base.errors import NsysanError
from nsysan._base.units import instant
from nsysan._formats import stacks
from nsysan._formats.assemble import Draft, assemble
from nsysan._formats.marks import MarkReader
from nsysan._formats.nsys import facts, gpu, host, nvtx
from nsysan._formats.nsys.database import Database
from nsysan._formats.nsys.export import CUPTI, Export
from nsysan._formats.nsys.gpu import read_stream_waits
from nsysan._formats.nsys.identity import identify
from nsysan._formats.nsys.samples import read_samples
from nsysan._formats.nsys.window import choose_part, row_count
from nsysan._model.events import Events

_WRITTEN_FIRST = {"StringIds", "ANALYSIS_FILE", "ProcessStreams"}


def read_export(path: Path, span: tuple[int, int] | None = None) -> Events:
    """Read all of an export, or the events in and around `span`."""
    db = Database(path)
    try:
        _check_kind(db)
        zero = facts.read_zero(db)
        part = choose_part(db, zero, span)
        progress.expect(row_count(db))
        draft = _draft(Export(db, part, zero))
    finally:
        db.close()
    with progress.stage("Sorting the events"):
        events = assemble(draft)
    if span and part:
        _note_part(path, events, span)
    return events


def _note_part(path: Path, events: Events, window: tuple[int, int]) -> None:
    """Margins hold operations, so a window beyond all that was read is beyond the recording."""
    first, last = events.extent(events.calls, events.ranges, events.overheads)
    if window[0] >= last:
        raise NsysanError(f"{path} ends at {instant(last)}. Choose a --window before that.")
    if window[1] <= first:
        raise NsysanError(f"{path} begins at {instant(first)}. Choose a --window after that.")
    message = (
        "To save memory, only the events in and around the window were read. A GPU or a process "
        "with no work there is not listed."
    )
    events.note("part_read", message)


def _check_kind(db: Database) -> None:
    if "StringIds" not in db.table_names:
        if db.table_names & {CUPTI + "CONCURRENT_KERNEL", "StringTable"}:
            raise NsysanError(
                f"{db.path} is an nvprof database. Record again with `nsysan profile`."
            )
        raise NsysanError(
            f"{db.path} is a SQLite file, but not a whole Nsight Systems export: it has no "
            "StringIds table. Make one with `nsysan export REPORT.nsys-rep`."
        )
    if db.table_names <= _WRITTEN_FIRST:
        raise NsysanError(
            f"{db.path} is a partial export: nsys stopped before it wrote any events. Export the "
            "report again, with an nsys at least as new as the one that recorded it."
        )
    if not any(db.row_span(t) for t in map(db.table, gpu.OP_TABLES.values()) if t is not None):
        advice = " ".join(notice.message for notice in facts.read_notices(db)) or (
            "Record with `nsysan profile` and check that the program used the GPU during the "
            "capture; if it does so in forked children, add "
            "--nsys-arg=--trace-fork-before-exec=true."
        )
        raise NsysanError(f"No GPU activity was recorded in {db.path}. {advice}")


def _draft(export: Export) -> Draft:
    marks = MarkReader()
    ops, copies = gpu.read_ops(export)
    if not len(ops):
        raise NsysanError(f"{export.db.path} has no GPU activity in that window. Choose another.")
    waits = read_stream_waits(export)
    calls, correlation = host.read_calls(export)
    calling_threads = np.arange(len(export.threads.keys))
    os_calls = host.read_os_calls(export)
    overheads = host.read_overheads(export)
    end = facts.read_capture_end(export.db)
    last_seen = int(max(ops.end.max(), calls.end.max(initial=0)))
    ranges = nvtx.read_ranges(export, marks, end, last_seen)

    if export.marked_samples and len(export.marked_samples.time):  # They are not the program's.
        samplers = np.isin(export.threads.keys, np.unique(export.marked_samples.sampler))
        os_calls = os_calls[~samplers[os_calls.thread]]

    ids = identify(export, calling_threads)
    for spans in (calls, os_calls, overheads, ranges):
        spans.thread = _translate(spans.thread, ids.thread_index)
        spans.name = _translate(spans.name, ids.string_index)
    ops.name = _translate(ops.name, ids.string_index)
    ops.stream = _translate(ops.stream, ids.stream_index)
    waits.stream = _translate(waits.stream, ids.stream_index)
    waits.record_stream = _translate(waits.record_stream, ids.stream_index)
    capture = facts.read_capture(export.db, export.zero)
    capture = replace(capture, private_names=export.redactor.names, facts=marks.facts)
    capture = replace(
        capture, unprofiled_steps_per_s=marks.unprofiled_steps_per_s, probes=marks.probes
    )
    if marks.ranged is not None:
        capture = replace(capture, ranged=marks.ranged)
    path = export.db.path.absolute()
    events = Events(
        replace(capture, notices=(*capture.notices, *ids.notices, *marks.notices)),
        ids.strings,
        ids.devices,
        ids.processes,
        ids.threads,
        ids.streams,
        ops,
        copies,
        calls,
        os_calls,
        ranges,
        overheads,
        waits,
        list(marks.sites),
        gpu.grid_loader(export, lambda: Export(Database(path)), len(ops)),
    )
    read_samples(export, events)
    stacks.attach_workers(events, marks.worker_stacks)
    return Draft(events, correlation)


def _translate(codes: Array, index: Array) -> Array:
    """Also narrows the column: most traces have a few hundred names and a few threads."""
    return gather(index.astype(np.int16 if len(index) < 2**15 else np.int32), codes)
