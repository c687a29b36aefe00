"""Trace events to columns of integers, in every spelling that Kineto has had."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from nsysan._base.arrays import Array
from nsysan._formats.limits import MAX_BLOCKS, MAX_COPY_BYTES
from nsysan._formats.pytorch.copies import copy_code, requested_direction
from nsysan._formats.pytorch.schema import UNREADABLE, Args, Document, Event, Label
from nsysan._formats.pytorch.values import NO_TIME, integer, integers, nanoseconds
from nsysan._model.events import NONE, OpKind

Columns: TypeAlias = dict[str, Array]

_THREAD_NAME = re.compile(r"thread \S+ \((.+)\)")
_NO_ARGS = Args()
_OPS = {
    "kernel": OpKind.KERNEL,
    **dict.fromkeys(("gpu_memcpy", "memcpy"), OpKind.MEMCPY),
    **dict.fromkeys(("gpu_memset", "memset"), OpKind.MEMSET),
}
_TABLES = {
    **dict.fromkeys(_OPS, "ops"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), "calls"),
    **dict.fromkeys(("cpu_op", "operator", "user_annotation"), "ranges"),
    "overhead": "overheads",
    "python_function": "frames",
    "cuda_sync": "waits",
}
_PLACE = ("call", "device", "stream")
_COLUMNS = {  # beside start, end, name and lane
    "ops": (*_PLACE, "kind", "detail", "copy"),  # the detail is the number of blocks, or bytes
    "calls": ("id",),
    "ranges": ("annotation",),
    "overheads": (),
    "frames": (),
    "waits": (*_PLACE, "record_call", "record_stream"),
}


class Codes(dict[Any, int]):
    """Numbers keys as it meets them."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))

    def of(self, keys: Iterable[Hashable]) -> Array:
        return np.fromiter(map(self.__getitem__, keys), np.int32)

    def texts(self) -> list[str]:
        return [key if type(key) is str else "(unnamed)" for key in self]


class Collector:
    def __init__(self) -> None:
        self.about: dict[str, Any] = {}  # the fields of `Document` beside its events
        self.names, self.functions = Codes(), Codes()
        self.lanes = Codes()  # a pid and a tid, as written
        self.thread_names: dict[tuple[Label, Label], set[str]] = defaultdict(set)
        self.requests: list[tuple[int, ...]] = []  # lane, id, direction and bytes of HIP's copies
        self.counts = dict.fromkeys(_COLUMNS, 0)
        self.seen = self.untimed = 0
        self.has_events = self.by_pytorch = self.old_operators = self.frames_dropped = False
        self._parts: dict[str, dict[str, list[Array]]] = {t: defaultdict(list) for t in _COLUMNS}

    @property
    def size(self) -> int:
        """About the bytes held."""
        return sum(count * (24 + 6 * len(_COLUMNS[table])) for table, count in self.counts.items())

    def add(self, document: Document[Event]) -> None:
        events = document.trace_events or []
        self.about |= {k: v for k in Document.__struct_fields__[1:] if (v := getattr(document, k))}
        self.seen += len(events)
        self.has_events = self.has_events or any(event.ph for event in events)
        groups: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                groups[event.cat].append(event)
            elif event.ph == "M" and event.name == "thread_name":
                self._name_thread(event)
        self.untimed += len(groups.pop(UNREADABLE, []))
        self.by_pytorch |= "Trace" in groups
        self.old_operators |= "Operator" in groups
        if self.frames_dropped:
            groups.pop("python_function", None)
        for category, group in groups.items():
            if category and category.lower() in _TABLES:
                self.by_pytorch = True
                self._add(category.lower(), group)

    def absorb(self, other: "Collector") -> None:
        """Take over what another found in its share of the file."""
        lanes, names = self.lanes.of(other.lanes), self.names.of(other.names)
        functions = self.functions.of(other.functions)
        for table in (table for table, count in other.counts.items() if count):
            read = other.take(table)
            read["lane"] = lanes[read["lane"]]
            read["name"] = (functions if table == "frames" else names)[read["name"]]
            self._keep(table, read)
        for lane, given in other.thread_names.items():
            self.thread_names[lane] |= given
        self.requests += [(lanes[lane], *rest) for lane, *rest in other.requests]
        self.about |= other.about
        self.seen += other.seen
        self.untimed += other.untimed
        self.has_events |= other.has_events
        self.by_pytorch |= other.by_pytorch
        self.old_operators |= other.old_operators

    def drop_frames(self) -> None:
        """Those so far, and all to come."""
        self._parts["frames"].clear()
        self.functions.clear()
        self.counts["frames"], self.frames_dropped = 0, True

    def take(self, table: str) -> Columns:
        """The collector gives them up."""
        parts, names = self._parts[table], ("start", "end", "name", "lane", *_COLUMNS[table])
        return {name: np.concatenate(parts.pop(name, [np.zeros(0, np.int64)])) for name in names}

    def _add(self, category: str, events: list[Event]) -> None:
        table = _TABLES[category]
        if table == "waits":
            events = [
                e for e in events if (_args(e).cuda_sync_kind or e.name) == "Stream Wait Event"
            ]
        times = nanoseconds([e.ts for e in events] + [e.dur for e in events]).reshape(2, -1)
        if not (timed := (times != NO_TIME).all(axis=0)).all():
            self.untimed += 0 if table == "frames" else int((~timed).sum())
            events, times = list(compress(events, timed)), times[:, timed]
        names = self.functions if table == "frames" else self.names
        read = {
            "start": times[0].copy(),
            "end": times[0] + times[1],
            "name": names.of([e.name for e in events]),
            "lane": self.lanes.of([(e.pid, e.tid) for e in events]),
        }
        if table == "ranges":
            read["annotation"] = np.full(len(events), category == "user_annotation")
        elif _COLUMNS[table]:
            self._add_arguments(category, events, read)
        self._keep(table, read)

    def _keep(self, table: str, read: Columns) -> None:
        self.counts[table] += len(read["start"])
        for name, column in read.items():
            self._parts[table][name].append(column)

    def _add_arguments(self, category: str, events: list[Event], read: Columns) -> None:
        args = [each if type(each := e.args) is Args else _NO_ARGS for e in events]
        ids = integers([a.correlation for a in args])
        if _TABLES[category] == "calls":
            read["id"] = ids
            self.requests += [
                (read["lane"][row], ids[row], requested_direction(a.kind), _bytes(a))
                for row, a in enumerate(args)
                if a.kind is not None and str(events[row].name).startswith("hipMemcpy")
            ]
            return
        read["call"] = ids
        read["device"] = integers([a.device for a in args])
        read["stream"] = integers([a.stream for a in args])
        if (kind := _OPS.get(category)) is None:
            read["record_call"] = integers([a.wait_on_cuda_event_record_corr_id for a in args])
            read["record_stream"] = integers([a.wait_on_stream for a in args])
            return
        read["kind"], read["copy"] = np.full(len(args), kind, np.int8), np.zeros(len(args), np.int8)
        if kind == OpKind.MEMCPY:
            read["detail"] = np.array([_bytes(a) for a in args], np.int64)
            read["copy"][:] = [copy_code(e.name, a) for e, a in zip(events, args, strict=True)]
        else:
            read["detail"] = _blocks([a.grid for a in args])

    def _name_thread(self, event: Event) -> None:
        if type(name := _args(event).name) is str and (match := _THREAD_NAME.match(name)):
            self.thread_names[event.pid, event.tid].add(match[1])


def _args(event: Event) -> Args:
    return event.args if type(event.args) is Args else _NO_ARGS


def _bytes(args: Args) -> int:
    return size if (size := integer(args.bytes)) <= MAX_COPY_BYTES else NONE


def _blocks(grids: list[Any]) -> Array:
    whole = (grid if type(grid) is list and len(grid) == 3 else (0, 0, 0) for grid in grids)
    sizes = integers([size for grid in whole for size in grid]).reshape(-1, 3)
    return np.asarray(sizes.clip(0).prod(axis=1, dtype=float).clip(max=MAX_BLOCKS), np.int64)
