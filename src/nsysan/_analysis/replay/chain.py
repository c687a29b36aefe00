"""A run of steps as one chain of host events, with every wait for the GPU taken out.

Each row is some host time, then a launch or a wait. A fix edits rows; it never adds or drops one.
"""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.events import NONE, Table
from nsysan._model.gpus import TensorCores


class Spent(IntEnum):
    """Kinds of host time, told apart by the fix that would remove them."""

    DISPATCH = 0
    INPUT = 1
    RELEASE = 2  # freeing the host's side of a copy
    IO = 3
    WORK = 4
    ALLOC = 5
    OTHER = 6


class Mode(IntEnum):
    FREE_RUNNING = 0  # the host goes on at once
    HELD = 1  # it waits for this row's own copy
    WAITING = 2  # it waits for earlier work


class RowKind(IntEnum):
    """What a row belongs to. A copy and the sync that completes it share theirs."""

    OTHER = 0
    KERNEL = 1
    GRAPH = 2
    DEVICE_COPY = 3
    BATCH = 4
    UPLOAD = 5  # any other copy to the GPU
    DOWNLOAD = 6  # in bulk
    SYNC = 7  # or the read of a scalar
    FREE = 8
    SAVE = 9  # a copy to the host, or a sync, amid file I/O


@dataclass
class Rows(Table):
    """Times are float nanoseconds."""

    host: Array  # row by `Spent`
    mode: Array
    kind: Array
    stream: Array  # NONE where nothing is launched
    duration: Array
    spacing: Array  # from the end of what it queues behind to its start
    latency: Array  # from its launch to its start
    tail: Array  # from the end of what the host waited for to its return
    bytes: Array
    pageable: Array
    floor: Array  # the end of work from before the chain that it waited for
    work: Array  # this and the next say what a kernel does
    precision: Array


@dataclass
class Chain:
    rows: Rows
    steps: int
    measured_ns: int  # from the end of the kernel before the chain to the end of its last
    head_start_ns: int  # how far the host was ahead of that first instant
    queue_depth: int
    usual_spacing: float
    usual_latency: float
    after: Array  # pairs: a row, and how many rows back the work it waits for is
    drained: Array  # pairs: a waiting row, and a stream that it drains
    tensor_cores: TensorCores | None

    def copy(self) -> "Chain":
        rows = Rows(*(getattr(self.rows, column.name).copy() for column in fields(Rows)))
        return replace(self, rows=rows, after=self.after.copy(), drained=self.drained.copy())

    def where(self, *kinds: RowKind) -> Array:
        return np.array([kind in kinds for kind in RowKind]).take(self.rows.kind)

    @property
    def launches(self) -> Array:
        return np.asarray(self.rows.stream != NONE)

    def drop(self, which: Array) -> None:
        """The calls are no longer made. The host time before them stays."""
        rows = self.rows
        rows.mode[which], rows.kind[which] = Mode.FREE_RUNNING, RowKind.OTHER
        rows.stream[which] = NONE
        rows.duration[which] = rows.tail[which] = rows.bytes[which] = 0

    def add_waits(self, rows: Array, back: Array) -> None:
        self.after = np.concatenate([self.after, np.stack([rows, back], axis=1)])
