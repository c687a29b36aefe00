"""Devices, streams and their work."""

from typing import Any

import numpy as np

from nsysan._base.intervals import Array
from nsysan._formats.pytorch.host import Columns
from nsysan._formats.pytorch.names import copy_kind
from nsysan._formats.pytorch.rows import integer
from nsysan._model.events import Copies, Device, OpKind, Stream, StreamWaits


def owners(wanted: Array, ids: Array, process: Array) -> Array:
    """GPU events name no process: take that of the call with their id, else the busiest."""
    usual = np.bincount(process, minlength=1).argmax()
    if (process == usual).all():
        return np.full(len(wanted), usual)
    by_id = np.argsort(ids, kind="stable")
    at = by_id[np.searchsorted(ids[by_id], wanted) % len(ids)]
    return np.where((ids[at] == wanted) & (wanted > 0), process[at], usual)


def read_streams(
    ops: Columns, process: Array, properties: Any
) -> tuple[list[Device], list[Stream], Array]:
    """The devices, the streams, and the stream of each op."""
    columns = [np.unique(c, return_inverse=True) for c in (ops["device"], process, ops["stream"])]
    shape = [len(values) for values, _ in columns]
    keys, index = np.unique(
        np.ravel_multi_index([codes for _, codes in columns], shape), return_inverse=True
    )
    ids, processes, numbers = (values.tolist() for values, _ in columns)
    streams = [
        Stream(int(device), processes[owner], numbers[number])
        for device, owner, number in zip(*np.unravel_index(keys, shape), strict=True)
    ]
    names = {
        integer(gpu.get("id")): gpu["name"]
        for gpu in (properties if type(properties) is list else [])
        if type(gpu) is dict and type(gpu.get("name")) is str
    }
    return [Device(id_, names.get(id_)) for id_ in ids], streams, index.astype(np.int32)


def read_copies(ops: Columns, texts: list[str]) -> Copies:
    rows = np.flatnonzero(ops["kind"] == OpKind.MEMCPY)
    labels, inverse = np.unique(ops["name"][rows], return_inverse=True)
    kinds = np.array([copy_kind(texts[label]) for label in labels.tolist()], np.int8)
    direction, memory = kinds.reshape(-1, 2)[inverse].T
    return Copies(rows, ops["detail"][rows], direction, memory, np.ones(len(rows), np.int64))


def read_waits(
    read: Columns, process: Array, devices: list[Device], streams: list[Stream]
) -> StreamWaits:
    """A stream without work has no place in the model, so its waits are left out."""
    index = {(devices[s.device].id, s.process, s.id): i for i, s in enumerate(streams)}

    def find(column: str) -> Array:
        keys = zip(read["device"].tolist(), process.tolist(), read[column].tolist(), strict=True)
        return np.array([index.get(key, -1) for key in keys], np.int32)

    waits = StreamWaits(read["call"], find("stream"), read["record_call"], find("record_stream"))
    return waits[(waits.stream >= 0) & (waits.record_stream >= 0)]
