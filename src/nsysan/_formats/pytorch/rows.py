"""Trace events to rows of integers, in every spelling that Kineto has had."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, TypeAlias

import numpy as np

from nsysan._base.intervals import Array
from nsysan._formats.codes import Strings
from nsysan._formats.limits import MAX_COPY_BYTES
from nsysan._model.events import NONE, OpKind

Json: TypeAlias = dict[str, Any]

_LATEST_US = 4 * 10**15  # the year 2096; a start plus a duration still fits in int64
_NUMBER = (int, Decimal)
_LAST_NUMBER = re.compile(r"(-?\d{1,18})\s*\Z")
_THREAD_NAME = re.compile(r"thread \S+ \((.+)\)")


class GrowingTable:
    """A growing table of int64, at 8 bytes a value."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._values = array("q")
        self.add = self._values.extend

    def __len__(self) -> int:
        return len(self._values) // len(self._names)

    @property
    def size(self) -> int:
        return len(self._values) * self._values.itemsize

    def take(self) -> dict[str, Array]:
        """The columns. The rows are given up."""
        table = np.frombuffer(self._values, np.int64).reshape(-1, len(self._names))
        del self._values, self.add
        return {name: table[:, index].copy() for index, name in enumerate(self._names)}


class Collector:
    def __init__(self) -> None:
        times = ("start", "end", "name")
        self.ops = GrowingTable(
            *times, "kind", "device", "stream", "call", "detail"
        )  # grid or bytes
        self.calls = GrowingTable(*times, "thread", "id")
        self.ranges = GrowingTable(*times, "thread", "annotation")
        self.overheads = GrowingTable(*times)
        self.waits = GrowingTable("call", "device", "stream", "record_call", "record_stream")
        self.names = Strings()
        self.threads: dict[tuple[int, int], int] = {}  # (pid, tid): its code
        self.thread_names: dict[tuple[int, int], set[str]] = defaultdict(set)
        self.seen = 0
        self.has_events = False
        self.by_pytorch = False
        self.untimed = 0
        self.old_operators = False
        self._labels = Strings()
        self._readers: dict[str, Callable[[Json, Json, tuple[int, int, int]], None]] = {
            "kernel": self._kernel,
            **dict.fromkeys(("gpu_memcpy", "memcpy"), self._memcpy),
            **dict.fromkeys(("gpu_memset", "memset"), self._memset),
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), self._call),
            **dict.fromkeys(("cpu_op", "operator", "user_annotation"), self._range),
            "overhead": lambda _event, _args, span: self.overheads.add(span),
            "cuda_sync": self._sync,
        }

    @property
    def size(self) -> int:
        """The bytes held so far."""
        return self.ops.size + self.calls.size + self.ranges.size

    def add(self, events: list[Any]) -> None:
        self.seen += len(events)
        for event in events:
            if type(event) is not dict or (phase := event.get("ph")) is None:
                continue
            self.has_events = True
            name, args, category = event.get("name"), event.get("args"), event.get("cat")
            args = args if type(args) is dict else {}
            if phase == "X" and type(category) is str:
                if read := self._readers.get(category.lower()):
                    self.by_pytorch = True
                    start, length = _nanoseconds(event.get("ts")), _nanoseconds(event.get("dur"))
                    if start is None or length is None:
                        self.untimed += 1
                    else:
                        code = self.names.add(name if type(name) is str else "(unnamed)")
                        read(event, args, (start, start + length, code))
                elif category in ("Trace", "python_function"):
                    self.by_pytorch = True
            elif phase == "M" and name == "thread_name":
                self._name_thread(event, args.get("name"))

    def _kernel(self, event: Json, args: Json, span: tuple[int, int, int]) -> None:
        grid = args.get("grid")
        mixed = hash(tuple(map(integer, grid))) & 0x7FFFFFFF if type(grid) is list else 0
        self._op(event, args, span, OpKind.KERNEL, mixed)

    def _memcpy(self, event: Json, args: Json, span: tuple[int, int, int]) -> None:
        size = integer(args.get("bytes"))
        self._op(event, args, span, OpKind.MEMCPY, size if 0 <= size <= MAX_COPY_BYTES else NONE)

    def _memset(self, event: Json, args: Json, span: tuple[int, int, int]) -> None:
        self._op(event, args, span, OpKind.MEMSET, 0)

    def _op(self, event: Json, args: Json, span: tuple[int, ...], kind: int, detail: int) -> None:
        call = integer(args.get("correlation"))
        self.ops.add((*span, kind, *self._place(event, args), call, detail))

    def _call(self, event: Json, args: Json, span: tuple[int, int, int]) -> None:
        self.calls.add((*span, self._thread(event), integer(args.get("correlation"))))

    def _range(self, event: Json, _args: Json, span: tuple[int, int, int]) -> None:
        self.old_operators |= event["cat"] == "Operator"
        self.ranges.add((*span, self._thread(event), event["cat"] == "user_annotation"))

    def _sync(self, event: Json, args: Json, _span: tuple[int, int, int]) -> None:
        if args.get("cuda_sync_kind", event.get("name")) == "Stream Wait Event":
            record = integer(args.get("wait_on_cuda_event_record_corr_id"))
            call, other = integer(args.get("correlation")), integer(args.get("wait_on_stream"))
            self.waits.add((call, *self._place(event, args), record, other))

    def _name_thread(self, event: Json, name: Any) -> None:
        if type(name) is str and (match := _THREAD_NAME.match(name)):
            self.thread_names[self._ids(event)].add(match[1])

    def _place(self, event: Json, args: Json) -> tuple[int, int]:
        """On the GPU, pid and tid are the device and the stream."""
        device, stream = args.get("device", event.get("pid")), args.get("stream", event.get("tid"))
        return self._id(device), self._id(stream)

    def _thread(self, event: Json) -> int:
        return self.threads.setdefault(self._ids(event), len(self.threads))

    def _ids(self, event: Json) -> tuple[int, int]:
        return self._id(event.get("pid")), self._id(event.get("tid"))

    def _id(self, value: Any) -> int:
        """7, 7.0, "7" and "stream 7" are one id. Other labels get numbers of their own."""
        if type(value) in _NUMBER and -(2**63) < value < 2**63:
            return int(value)
        if match := _LAST_NUMBER.search(str(value)[-40:]):
            return int(match[1])
        return 2**40 + self._labels.add(str(value))


def integer(value: Any) -> int:
    """NONE for anything that is not a count."""
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    if type(value) in (int, Decimal) and 0 <= value < 2**62:
        return int(value)
    return NONE


def _nanoseconds(microseconds: Any) -> int | None:
    if type(microseconds) is str:
        try:
            microseconds = Decimal(microseconds)
        except InvalidOperation:
            return None
        if not microseconds.is_finite():
            return None
    if isinstance(microseconds, _NUMBER) and -_LATEST_US < microseconds < _LATEST_US:
        return round(microseconds * 1000)
    return None
