"""The events of one trace, in columns. Times are int64 nanoseconds; other columns are indexes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, Self

import numpy as np

from nsysan._base.arrays import Array, gather
from nsysan._model.names import call_name

NONE = -1
BEFORE_CAPTURE = -2  # in `Ops.call`: launched before recording began


class OpKind(IntEnum):
    """In the order of the budget: compute, communication, copy."""

    KERNEL = 0
    GRAPH = 1
    COLLECTIVE = 2
    MEMCPY = 3
    MEMSET = 4


class Direction(IntEnum):
    UNKNOWN = 0
    HOST_TO_DEVICE = 1
    DEVICE_TO_HOST = 2
    DEVICE_TO_DEVICE = 3
    HOST_TO_HOST = 4
    PEER = 5


class Memory(IntEnum):
    """The host side of a copy, or DEVICE where it has none."""

    UNKNOWN = 0
    PAGEABLE = 1
    PINNED = 2
    DEVICE = 3
    MANAGED = 4


class Wait(IntEnum):
    """What an OS call waited for, going by its call stack."""

    UNKNOWN = 0
    GIL = 1
    PEER = 2
    AUTOGRAD = 3


class Role(IntEnum):
    """Who made a range. Those from STEP on are the hook's."""

    USER = 0
    OPERATOR = 1
    STEP = 2
    FETCH = 3
    BACKWARD = 4
    OPTIMIZER = 5
    MODULE_FORWARD = 6  # this and the next four: only in a probed step of the warm-up
    MODULE_BACKWARD = 7
    MODULE_RECOMPUTE = 8
    PREFILL = 9
    DECODE = 10
    SAVE = 11
    GC = 12
    SYNC = 13
    EMPTY_CACHE = 14


@dataclass
class Table:
    """Columns of one length."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, which: slice | Array) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.zeros(0, np.int64) for _ in fields(cls)))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        return cls(*(np.concatenate([getattr(p, c.name) for p in parts]) for c in fields(cls)))


@dataclass
class Ops(Table):
    """GPU work, sorted by device, then start."""

    start: Array
    end: Array
    kind: Array
    name: Array
    stream: Array
    call: Array  # the launch in `Events.calls`, NONE or BEFORE_CAPTURE


@dataclass
class Copies(Table):
    """More about each MEMCPY, sorted by `op`."""

    op: Array
    bytes: Array
    direction: Array
    memory: Array
    count: Array  # one row can stand for a batch of copies


@dataclass
class Spans(Table):
    """Host events, sorted by thread, then start, then longest first."""

    start: Array
    end: Array
    thread: Array
    name: Array

    def rows_of(self, thread: int) -> slice:
        key = self.thread.dtype.type(thread)  # a Python int would have the column converted
        return slice(*(int(np.searchsorted(self.thread, key, s)) for s in _SIDES))

    def of(self, thread: int) -> Self:
        return self[self.rows_of(thread)]


_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


@dataclass
class OsCalls(Spans):
    wait: Array


@dataclass
class HostRanges(Spans):
    role: Array
    color: Array  # 0xRRGGBB or NONE
    site: Array  # in `Events.sites`, or NONE


@dataclass
class Overheads(Spans):
    by_profiler: Array  # else CUDA's own compiling and loading


@dataclass
class Samples(Spans):
    """Where each thread's Python was. They do not overlap, and bear the user's function's name."""

    frame: Array  # the innermost, in `Events.frames`


@dataclass
class StreamWaits(Table):
    """`stream` waits, from `call` on, for what `record_stream` had been given by `record_call`."""

    call: Array
    stream: Array
    record_call: Array
    record_stream: Array


@dataclass(frozen=True)
class Device:
    id: int  # unique in the trace; what `--gpu` takes
    name: str | None
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int | None = None


@dataclass(frozen=True)
class Process:
    pid: int


@dataclass(frozen=True)
class Thread:
    process: int
    tid: int
    name: str | None = None
    autograd: bool = False


@dataclass(frozen=True)
class Stream:
    device: int
    process: int
    id: int


@dataclass(frozen=True)
class Site:
    """A line of the user's code."""

    file: str
    line: int
    call: str | None = None
    num_workers: int | None = None  # these describe a DataLoader
    pin_memory: bool | None = None
    prefetch_factor: int | None = None
    via: str | None = None  # the library's line, if the user's only led to the call
    batch_size: int | None = None  # more about a DataLoader
    iterable: bool | None = None
    persistent_workers: bool | None = None
    samples: int | None = None  # in its data set

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Frame:
    """A Python function, as called from another frame."""

    function: str
    file: str  # short, and silent about whose home it is in; empty for one written in C
    line: int | None
    own: bool  # the user's code, not a library's
    caller: int  # an earlier one of `Events.frames`, or NONE

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Notice:
    """A blind spot or a caveat of a result."""

    id: str
    message: str


@dataclass(frozen=True)
class Profiler:
    """What made a trace, in the words that results need."""

    id: str
    name: str
    ranges: str  # what it calls them, in a heading
    range_lane: str  # and in less room
    how_to_add_ranges: str
    how_to_add_os_calls: str


@dataclass(frozen=True)
class Capture:
    """Facts about the recording. None is unknown."""

    profiler: Profiler
    ranged: bool  # a chosen part of the run, not the whole program
    has_os_calls: bool
    epoch_ns: int | None = None  # the wall clock at time 0
    version: str | None = None
    rank: int | None = None
    cpu_cores: int | None = None
    loader_processes: int | None = None  # DataLoader workers on the host, of any job
    notices: tuple[Notice, ...] = ()
    sample_ns: int | None = None  # between Python samples; None where frames are exact, or absent
    unprofiled_steps_per_s: float | None = None
    facts: str | None = None  # the JSON of the hook's mark, unchecked
    probes: tuple[tuple[int, str], ...] = ()  # a pid, and the JSON of its `probe` mark, unchecked
    private_names: tuple[str, ...] = ()  # of users and hosts, to leave out of what is shared


@dataclass
class Events:
    capture: Capture
    strings: list[str]  # every `name` column points here
    devices: list[Device]
    processes: list[Process]
    threads: list[Thread]
    streams: list[Stream]  # sorted by device
    ops: Ops
    copies: Copies
    calls: Spans  # the CUDA API
    os_calls: OsCalls = field(default_factory=OsCalls.empty)
    ranges: HostRanges = field(default_factory=HostRanges.empty)
    overheads: Overheads = field(default_factory=Overheads.empty)
    stream_waits: StreamWaits = field(default_factory=StreamWaits.empty)
    sites: list[Site] = field(default_factory=list)
    # The number of blocks in each op's launch grid; 0 is unknown. Read late, as few need it.
    load_grids: Callable[[], Array] | None = None
    samples: Samples = field(default_factory=Samples.empty)
    frames: list[Frame] = field(default_factory=list)
    # How many samples inside a loader's workers have each frame as their innermost.
    worker_samples: dict[int, int] = field(default_factory=dict)

    def host_tables(self) -> dict[str, Spans]:
        """Every table of host events, by the name of its field."""
        return {name: table for name, table in vars(self).items() if isinstance(table, Spans)}

    def extent(self, *host: Spans) -> tuple[int, int]:
        """From first to last of the GPU's work and these tables."""
        tables: list[Ops | Spans] = [self.ops, *filter(len, host)]
        return min(int(t.start.min()) for t in tables), max(int(t.end.max()) for t in tables)

    def note(self, id_: str, message: str) -> None:
        self.capture = replace(self.capture, notices=(*self.capture.notices, Notice(id_, message)))

    def device_rows(self) -> list[slice]:
        """Each device's rows of `ops`."""
        if len(self.devices) == 1:
            return [slice(0, len(self.ops))]
        device = gather(np.array([s.device for s in self.streams], np.int32), self.ops.stream)
        edges = np.searchsorted(device, np.arange(len(self.devices) + 1, dtype=np.int32)).tolist()
        return [slice(edges[i], edges[i + 1]) for i in range(len(self.devices))]

    def threads_of(self, process: int) -> list[int]:
        return [i for i, thread in enumerate(self.threads) if thread.process == process]

    def is_main(self, thread: int) -> bool:
        return self.threads[thread].tid == self.processes[self.threads[thread].process].pid

    def thread_label(self, index: int) -> str:
        thread = self.threads[index]
        if self.is_main(index):
            return "main thread"
        return f"thread {thread.tid}" + (f" ({thread.name})" if thread.name else "")

    def call_text(self, name: int) -> str | None:
        return call_name(self.strings[name]) if name >= 0 else None

    def stack(self, frame: int) -> list[Frame]:
        """The innermost first."""
        found = []
        while frame != NONE:
            found.append(self.frames[frame])
            frame = found[-1].caller
        return found

    def names_where(self, test: Callable[[str], object]) -> Array:
        """A mask over `strings`, to be indexed by a name column."""
        key = test, len(self.strings)  # A reader may add more.
        if key not in self._masks:
            self._masks[key] = np.fromiter(map(bool, map(test, self.strings)), bool, key[1])
        return self._masks[key].copy()

    @cached_property
    def _masks(self) -> dict[object, Array]:
        """A trace can have 100,000 names, and each finding asks the same of them."""
        return {}
