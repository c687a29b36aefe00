"""From the collected rows to the model's tables."""

import re
from typing import Any, TypeAlias

import numpy as np

from nsysan._base.intervals import Array
from nsysan._formats.pytorch.rows import Collector, integer
from nsysan._model.events import (
    NONE,
    Copies,
    Device,
    Direction,
    HostRanges,
    Memory,
    OpKind,
    Overheads,
    Role,
    Spans,
    Stream,
    StreamWaits,
    Thread,
)
from nsysan._model.names import is_full_queue, is_loading

Columns: TypeAlias = dict[str, Array]

_NEXT_CALL_NS = 100_000
AUTOGRAD = "autograd::engine::evaluate_function"
_COPY = re.compile(r"Memcpy (\w)to(\w)(?: \((.+?) -> (.+?)\))?")
_MEMORY = {"Pageable": Memory.PAGEABLE, "Pinned": Memory.PINNED, "Managed": Memory.MANAGED}
_DIRECTIONS = {
    (True, False): Direction.HOST_TO_DEVICE,
    (False, True): Direction.DEVICE_TO_HOST,
    (False, False): Direction.DEVICE_TO_DEVICE,
    (True, True): Direction.HOST_TO_HOST,
}
_TORCHS_ANNOTATION = re.compile(r"ProfilerStep#|enumerate\(Data(Loader|Pipe)\)#|Optimizer\.\w+#")
_OPERATOR = re.compile(r"::|Backward\w*$|^(nccl|gloo):|^(record_param_comms|detach_?)$")


def read_threads(
    found: Collector, ranges: Columns, texts: list[str], pids: list[int]
) -> list[Thread]:
    """In the order of the collector's codes."""
    backward = np.array([text.startswith(AUTOGRAD) for text in texts], bool)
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
        old_operators or any(is_torchs_annotation(name) for name, _ in kinds)
    )
    role = np.array([_role(name, annotation, old) for name, annotation in kinds], np.int8)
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


def copy_kind(name: str) -> tuple[Direction, Memory]:
    """From a name such as "Memcpy HtoD (Pageable -> Device)"."""
    if not (match := _COPY.match(name)):
        return Direction.UNKNOWN, Memory.UNKNOWN
    if match[1] == "P":
        return Direction.PEER, Memory.DEVICE
    direction = _DIRECTIONS[match[1] == "H", match[2] == "H"]
    host_side = match[4 if direction == Direction.DEVICE_TO_HOST else 3] or ""
    default = Memory.DEVICE if direction == Direction.DEVICE_TO_DEVICE else Memory.UNKNOWN
    return direction, _MEMORY.get(host_side.removesuffix(" Static"), default)


def is_torchs_annotation(name: str) -> bool:
    return bool(_TORCHS_ANNOTATION.match(name))


def _role(name: str, annotation: bool, old: bool) -> Role:
    """`old` traces file annotations under the operators' category."""
    if annotation:
        return Role.OPERATOR if name.startswith(("nccl:", "gloo:")) else Role.USER
    if is_torchs_annotation(name) or (old and not _OPERATOR.search(name)):
        return Role.USER
    return Role.OPERATOR
