"""NVTX ranges: the program's own, and the hook's."""

import re

import numpy as np
import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._base.intervals import LATEST
from nsysan._formats.codes import Strings, ranked
from nsysan._formats.marks import MarkReader
from nsysan._formats.nsys.database import Column, Expression, optional
from nsysan._formats.nsys.export import ID_MASK, Export, MarkedSamples, text_of
from nsysan._model.events import NONE, HostRanges, Role

_RANGE_TYPES = (59, 60, 70, 71)
_MARK = 34
_DOMAIN_NAME = 75
# PyTorch's per-operator ranges differ only in these counters and sizes.
_OPERATOR_DETAIL = re.compile(r", (seq|op_id|sizes|input_op_ids) = .*", re.DOTALL)
_LIBRARY = re.compile(r"(aten|autograd|cub|thrust|c10d|torch|cudnn|cutlass)::|nccl[A-Z]")
_LIBRARY_DOMAINS = {"nccl", "cccl", "cub", "cublas", "cudnn"}


def read_ranges(
    export: Export, marks: MarkReader, capture_end: int | None, last_cuda: int
) -> HostRanges:
    table = export.db.event_table("NVTX_EVENTS", "start", "end", "eventType", "globalTid")
    if table is None:
        return HostRanges.empty()
    inline = Strings()
    wanted: dict[str, Column] = {
        "start": export.times(table)["start"],
        "end": (sa.func.coalesce(export.times(table)["end"][0], LATEST), "int64"),
        "text": (_without_counters(text_of(table.c.get("text", sa.null()))), inline),
        "type": (table.c.eventType, "int8"),
        "thread": (table.c.globalTid, "int64"),
        "domain": (optional(table, "domainId"), "int64"),
        "name": (optional(table, "textId"), "int64"),
        "color": (optional(table, "color").bitwise_and(0xFFFFFF), "int32"),
    }
    used: Expression = table.c.eventType.in_([*_RANGE_TYPES, _MARK, _DOMAIN_NAME])
    if (in_span := export.in_span(table)) is not None:
        left_open = table.c.end.is_(None)
        used = sa.and_(used, sa.or_(in_span, left_open, table.c.eventType.not_in(_RANGE_TYPES)))
    read = export.db.columns(table, wanted, used)
    texts, text = _texts(export, read.pop("name"), inline.texts, read.pop("text"))
    pid = (read["thread"] >> 24) & ID_MASK
    domain = pid << 32 | (read["domain"] & 0xFFFFFFFF)
    naming = np.flatnonzero(read["type"] == _DOMAIN_NAME)
    domains = {int(domain[row]): texts[text[row]] for row in naming}
    hook = np.isin(domain, [key for key, name in domains.items() if marks.owns(name)])
    library = np.isin(
        domain, [k for k, name in domains.items() if name.lower() in _LIBRARY_DOMAINS]
    )
    instants = np.flatnonzero(hook & (read["type"] == _MARK))
    is_sample = np.array(list(map(marks.is_sample, texts)), bool)[text[instants]]
    rows, instants = instants[is_sample], instants[~is_sample]
    export.marked_samples = MarkedSamples(
        read["start"][rows], read["thread"][rows], text[rows], texts
    )
    for row in instants[np.argsort(read["start"][instants], kind="stable")]:
        marks.instant(int(pid[row]), texts[text[row]])

    # Ranges left open carry no end, or a raw clock value in place of one.
    last = max(last_cuda, capture_end if capture_end is not None else _last_time(read))
    keep = np.isin(read["type"], _RANGE_TYPES) & (read["start"] <= last)
    source = (text[keep] << 25) | np.where(hook, pid | 1 << 24, 0)[keep]
    distinct, inverse = np.unique(source, return_inverse=True)
    meanings = [
        marks.range(key & ID_MASK, texts[key >> 25]) if key >> 24 & 1 else _plain(texts[key >> 25])
        for key in distinct.tolist()
    ]
    role = np.array([role for role, _, _ in meanings], np.int8)[inverse]
    role[library[keep]] = Role.OPERATOR
    names = np.array([export.literal(name) for _, name, _ in meanings], np.int64)
    ranges = HostRanges(
        start=read["start"][keep],
        end=np.minimum(read["end"][keep], last),
        thread=export.threads.encode(read["thread"][keep]),
        name=export.names.encode(names)[inverse],
        role=role,
        color=read["color"][keep],
        site=np.array([site for _, _, site in meanings], np.int32)[inverse],
    )
    return marks.settle(ranges, pid[keep])


def _plain(text: str) -> tuple[Role, str, int]:
    name, by_operator = _OPERATOR_DETAIL.subn("", text)
    annotation = "#" in name  # `record_function` names, such as Optimizer.step#Adam.step
    is_operator = _LIBRARY.match(name) or (by_operator and not annotation and "Backward" in name)
    return Role.OPERATOR if is_operator else Role.USER, name, NONE


def _texts(export: Export, ids: Array, inline: list[str], codes: Array) -> tuple[list[str], Array]:
    """The distinct texts, and each row's index into them. A name is inline or behind an id."""
    used, index = np.unique(ids, return_inverse=True)
    registered = export.texts(used.tolist())
    written = [*inline, *(registered.get(id_, "(unnamed)") for id_ in used.tolist())]
    texts, rank = ranked(list(map(export.redactor.secrets, written)))
    blank = inline.index("") if "" in inline else NONE
    return texts, rank.astype(np.int64)[np.where(codes == blank, index + len(inline), codes)]


def _without_counters(text: Expression) -> Expression:
    """Else each of millions of per-operator ranges would keep a text of its own."""
    cuts = [
        (at > 0, sa.func.substr(text, 1, at + (len(counter) - 1)))
        for counter in (", seq = ", ", op_id = ")
        for at in [sa.func.instr(text, counter)]
    ]
    return sa.case((sa.func.instr(text, "{") > 0, text), *cuts, else_=text)  # the hook's are JSON


def _last_time(read: dict[str, Array]) -> int:
    closed = read["end"][read["end"] < LATEST]
    return int(max(read["start"].max(initial=0), closed.max(initial=0)))
