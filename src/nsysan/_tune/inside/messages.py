"""What nsysan asks of a trial, and what the trial answers. Both are pickled files."""

from __future__ import annotations

import io
import os
import pickle
from dataclasses import dataclass, field
from typing import Any, NamedTuple

#: Names the folder of one run.
FOLDER = "NSYSAN_RUN"


class Line(NamedTuple):
    path: str  # with links resolved
    number: int


@dataclass
class Order:
    #: False under a profiler, which then counts the steps.
    timed: bool = True
    #: Seed the job, and note its first batches and losses.
    checked: bool = True
    surveyed: bool = False
    #: Give dropout other masks, to learn how far that alone moves the losses.
    other_masks: bool = False
    #: The least to skip and to time. A loader's queue may ask for more.
    warmup: int = 6
    steps: int = 1
    seconds: float = 0.0
    #: Edited files, run in place of those on disk.
    sources: dict[str, bytes] = field(default_factory=dict)
    #: Arguments for the loaders that a library makes under this line, where there is none to edit.
    loader_line: Line | None = None
    loader_arguments: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Loader:
    line: Line | None
    direct: bool  # made by that line itself, and not by a library under it
    kind: str  # its class
    callers: list[Line] = field(default_factory=list)  # of that line, innermost first
    workers: int = 0
    prefetch: int = 0
    pinned: bool = False
    persistent: bool = False
    iterable: bool = False  # it, or another loader of that line
    beside_iterable: bool = False  # any other loader, which may share its settings
    length: int | None = None
    epochs: int = 0  # begun
    iterated_at: Line | None = None
    batch_bytes: int = 0
    random: bool = False  # its samples draw random numbers
    changes: bool = False  # its data set is changed between epochs


@dataclass
class Upload:
    line: Line
    from_loader: bool
    blocking: bool
    pinned: bool


class Region(NamedTuple):
    """A forward pass: from its first call of a model to the line of its backward pass, if known."""

    start: Line
    end: int | None


@dataclass
class Model:
    #: An expression for it that is valid before this line. None: there is none.
    name: str | None
    line: Line | None
    convolves: bool  # with weights that are not yet channels_last
    float32: bool
    #: Its forward is torch.nn's own, like a Sequential's, which `.compile()` would pass over.
    stock: bool = False


@dataclass
class Optimizer:
    line: Line | None
    kind: str
    can_fuse: bool


@dataclass
class Survey:
    """What the first steps of the unedited job did, and on which lines."""

    uploads: list[Upload] = field(default_factory=list)
    downloads: list[Line] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    whole_batch_uploaded: bool = False
    buffer_reused: bool = False
    changed_after_upload: bool = False
    autocast: bool = False
    compiled: bool = False
    compile_line: Line | None = None
    tf32: bool = False
    #: Whether the device has TF32 and bfloat16.
    ampere: bool = False
    has_nsysan: bool = False


@dataclass
class Report:
    refusal: str | None = None
    device: str = "CPU"
    cuda: bool = False
    steps: int = 0
    seconds: float = 0.0
    fetch_seconds: float = 0.0
    skipped: int = 0
    #: The steps/s that the loader's workers can keep up, from how long their batches took.
    supply: float | None = None
    #: The program ended by itself; and did so before enough steps were timed.
    ended: bool = False
    short: bool = False
    losses: list[float] = field(default_factory=list)
    finite: bool = True  # its losses, and its weights at the end
    batches: list[int] = field(default_factory=list)  # checksums
    loader: Loader | None = None  # the one that feeds the training
    cache_emptied: list[Line] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # the files that ran with their edits
    survey: Survey | None = None

    @property
    def rate(self) -> float:
        return self.steps / self.seconds

    @property
    def waiting(self) -> float:
        """The share of the time that the loop spent on fetching."""
        return min(self.fetch_seconds / self.seconds, 1.0)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """This module has another name on each side, and a message holds no other's classes."""
        return globals()[name]


def read(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), "rb") as file:
        return _Reader(io.BytesIO(file.read())).load()


def pack(message: Order | Report) -> bytes:
    return pickle.dumps(message, protocol=4)


def write(folder: str, name: str, message: Order | Report) -> None:
    draft = os.path.join(folder, f"{name}.{os.getpid()}")
    with open(draft, "wb") as file:
        file.write(pack(message))
    os.replace(draft, os.path.join(folder, name))
