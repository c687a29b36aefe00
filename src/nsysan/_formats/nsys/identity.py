"""From the export's ids to the model's devices, processes, threads, streams and strings."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._formats.codes import ranked
from nsysan._formats.nsys.database import optional
from nsysan._formats.nsys.export import Export, split_stream, split_thread, text_of
from nsysan._model.events import Device, Notice, Process, Stream, Thread

_OTHER_MAKERS = ("Intel", "Microsoft", "AMD", "Radeon")  # Windows lists every display adapter
_Model: TypeAlias = tuple[str | None, tuple[int, int] | None, int | None]  # as in `Device`
_UNKNOWN: _Model = (None, None, None)


@dataclass
class Identities:
    """The model's lists, and for the last three the index of each of the export's codes."""

    devices: list[Device]
    processes: list[Process]
    threads: list[Thread]
    streams: list[Stream]
    strings: list[str]
    thread_index: Array
    stream_index: Array
    string_index: Array
    notices: list[Notice]


def identify(export: Export, calling_threads: Array) -> Identities:
    """Every list is sorted, so that neither row order nor thread timing shows in a result."""
    threads = [split_thread(key) for key in export.threads.keys]
    streams = [split_stream(key) for key in export.streams.keys]
    if len(callers := {threads[code][0] for code in calling_threads.tolist()}) == 1:
        streams = [(pid or next(iter(callers)), cuda, id_) for pid, cuda, id_ in streams]
    pids = sorted({pid for pid, _ in threads} | {pid for pid, _, _ in streams})
    process = {pid: index for index, pid in enumerate(pids)}
    devices, device, notices = _devices(export, sorted({(pid, cuda) for pid, cuda, _ in streams}))
    placed = [(device[pid, cuda], process[pid], id_) for pid, cuda, id_ in streams]
    names = _thread_names(export)
    texts = export.texts([key for key in export.names.keys if key >= 0])
    texts |= {key: text for text, key in export.literals.items()}
    strings, string_index = ranked([texts.get(key, "(unnamed)") for key in export.names.keys])
    thread_keys, thread_index = ranked(threads)
    stream_keys, stream_index = ranked(placed)
    return Identities(
        devices,
        [Process(pid) for pid in pids],
        [
            Thread(process[k[0]], k[1], names.get(k), names.get(k, "").startswith("pt_autograd"))
            for k in thread_keys
        ],
        [Stream(*key) for key in stream_keys],
        strings,
        thread_index,
        stream_index,
        string_index,
        notices,
    )


def _devices(
    export: Export, used: list[tuple[int, int]]
) -> tuple[list[Device], dict[tuple[int, int], int], list[Notice]]:
    """A CUDA device number is the process's own, so two ranks may both call theirs 0."""
    physical = {}
    if (table := export.db.table("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")) is not None:
        rows = export.db.rows(sa.select(table.c.pid, table.c.cudaId, table.c.gpuId))
        physical = {
            (pid, cuda): gpu for pid, cuda, gpu in rows if isinstance(gpu, int) and gpu >= 0
        }
    models = _models(export)
    if all(key in physical for key in used):
        ids = sorted({physical[key] for key in used})
        devices = [Device(id_, *models.get(id_, _UNKNOWN)) for id_ in ids]
        return devices, {key: ids.index(physical[key]) for key in used}, []
    model = next(iter(models.values())) if len(set(models.values())) == 1 else _UNKNOWN
    distinct = len({cuda for _, cuda in used}) == len(used)
    used = sorted(used, key=lambda key: key[::-1])
    devices = [Device(cuda if distinct else n, *model) for n, (_, cuda) in enumerate(used)]
    notices = []
    if len({pid for pid, _ in used}) > 1:
        message = (
            "This export does not say which physical GPU each process used, so each process's "
            "devices are kept apart. Export it with a newer nsys to join them."
        )
        notices.append(Notice("unmapped_devices", message))
    return devices, {key: index for index, key in enumerate(used)}, notices


def _models(export: Export) -> dict[int, _Model]:
    if (table := export.db.table("TARGET_INFO_GPU", "id", "name")) is None:
        return {}
    numbers = (
        sa.func.coalesce(sa.cast(optional(table, column), sa.Integer), -1)
        for column in ("computeMajor", "computeMinor", "smCount")
    )
    rows = export.db.rows(sa.select(table.c.id, text_of(table.c.name), *numbers))
    return {
        id_: (
            name or None,
            (major, minor) if major > 0 and minor >= 0 else None,
            sms if sms > 0 else None,
        )
        for id_, name, major, minor, sms in rows
        if not name.startswith(_OTHER_MAKERS)
    }


def _thread_names(export: Export) -> dict[tuple[int, int], str]:
    table = export.db.table("ThreadNames", "globalTid", "nameId")
    if table is None:
        return {}
    wanted = {
        name: (optional(table, name), "int64") for name in ("globalTid", "nameId", "priority")
    }
    read = export.db.columns(table, wanted)
    keep = np.flatnonzero(np.isin(read["globalTid"], export.threads.keys))
    texts = export.texts(np.unique(read["nameId"][keep]).tolist())
    # A renamed thread has a row for each name, and the autograd name must win.
    named = sorted(
        (texts.get(name, "").startswith("pt_"), priority, texts.get(name, ""), key)
        for key, name, priority in zip(*(c[keep].tolist() for c in read.values()), strict=True)
    )
    return {split_thread(key): name for _, _, name, key in named if name}
