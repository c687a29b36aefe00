"""From the collected columns to the model's tables."""

import re
from urllib.parse import unquote

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.redact import Redactor
from nsysan._formats.codes import ranked
from nsysan._formats.marks import MarkReader
from nsysan._formats.pytorch.copies import MEMORIES
from nsysan._formats.pytorch.places import Hosts
from nsysan._formats.pytorch.rows import Collector, Columns
from nsysan._model.events import (
    NONE,
    Copies,
    Direction,
    HostRanges,
    Memory,
    OpKind,
    Overheads,
    Role,
    Spans,
)
from nsysan._model.names import is_full_queue, is_loading

_NEXT_CALL_NS = 100_000
_TORCHS_ANNOTATION = re.compile(r"ProfilerStep#|enumerate\(Data(Loader|Pipe)\)#|Optimizer\.\w+#")
_OPERATOR = re.compile(r"::|Backward\w*$|^(nccl|gloo):|^(record_param_comms|detach_?)$")
_MARK = re.compile(r"(?P<domain>nsysan\.v\d+)(?P<instant>!?) (?P<text>.*)", re.DOTALL)
# ROCm copies and fills small buffers with kernels of its own.
_BLITS = {"__amd_rocclr_copyBuffer": OpKind.MEMCPY, "__amd_rocclr_fillBuffer": OpKind.MEMSET}
_LABELS = {OpKind.MEMCPY: "memcpy", OpKind.MEMSET: "memset"}


def read_copies(found: Collector, ops: Columns, owner: Array, hosts: Hosts) -> Copies:
    """Also gives copies and memsets their kind and their plain name in `ops`."""
    texts = found.names.texts()
    for prefix, kind in _BLITS.items():
        blits = np.array([text.startswith(prefix) for text in texts], bool)[ops["name"]]
        blits &= ops["kind"] == OpKind.KERNEL
        ops["kind"][blits], ops["detail"][blits] = kind, NONE
    for kind, label in _LABELS.items():
        if (own := ops["kind"] == kind).any():
            ops["name"][own] = found.names[label]
    rows = np.flatnonzero(ops["kind"] == OpKind.MEMCPY)
    direction, memory = np.divmod(ops["copy"][rows], MEMORIES)
    copies = Copies(rows, ops["detail"][rows], direction, memory, np.ones(len(rows), np.int64))
    # ROCm tells a copy that the GPU carries out as device to device. The call knows better.
    requests = {(hosts.process[lane], id_): rest for lane, id_, *rest in found.requests if id_ > 0}
    for at, row in enumerate(rows if requests else []):
        way, size = requests.get((owner[row], ops["call"][row]), (Direction.UNKNOWN, NONE))
        if way not in (Direction.UNKNOWN, direction[at]):
            direction[at], memory[at] = way, Memory.UNKNOWN
        if copies.bytes[at] == NONE:
            copies.bytes[at] = size
    return copies


def read_ranges(found: Collector, read: Columns, hosts: Hosts, marks: MarkReader) -> HostRanges:
    texts = found.names.texts()
    kinds = read["name"] * 2 + read["annotation"]
    used = np.flatnonzero(np.bincount(kinds)).tolist()
    old = not read["annotation"].any() and (
        found.old_operators or any(_TORCHS_ANNOTATION.match(texts[kind // 2]) for kind in used)
    )
    role = np.zeros(2 * len(texts), np.int8)
    role[used] = [_role(texts[kind // 2], kind % 2 == 1, old) for kind in used]
    color, site = np.full((2, len(kinds)), NONE, np.int32)
    thread = hosts.thread[read["lane"]]
    ranges = HostRanges(read["start"], read["end"], thread, read["name"], role[kinds], color, site)
    marked = {k // 2: mark for k in used if (mark := _MARK.fullmatch(texts[k // 2]))}
    if not marked:
        return ranges
    process = hosts.process[read["lane"]]
    rows = np.flatnonzero(np.isin(ranges.name, list(marked)))
    rows = rows[np.argsort(ranges.start[rows], kind="stable")]
    ranges.role[rows] = NONE  # which `settle` drops
    ours = [(row, m) for row in rows if marks.owns((m := marked[ranges.name[row]])["domain"])]
    for row, mark in sorted(ours, key=lambda each: not each[1]["instant"]):
        if mark["instant"]:
            marks.instant(int(process[row]), unquote(mark["text"]))
        else:
            ranges.role[row], name, site[row] = marks.range(
                int(process[row]), unquote(mark["text"])
            )
            ranges.name[row] = found.names[name]
    return marks.settle(ranges, process)


def _role(name: str, annotation: bool, old: bool) -> Role:
    """`old` traces file annotations under the operators' category."""
    if annotation:
        return Role.OPERATOR if name.startswith(("nccl:", "gloo:")) else Role.USER
    if _TORCHS_ANNOTATION.match(name) or (old and not _OPERATOR.search(name)):
        return Role.USER
    return Role.OPERATOR


def read_strings(found: Collector, *tables: Columns) -> tuple[list[str], Array]:
    """The names that the tables use, without secrets, and the place of each code among them."""
    texts = found.names.texts()
    used = np.flatnonzero(sum(np.bincount(t["name"], minlength=len(texts)) for t in tables))
    index, clean = np.zeros(len(texts), np.int32), Redactor().secrets
    strings, index[used] = ranked([clean(texts[code]) for code in used.tolist()])
    return strings, index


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
