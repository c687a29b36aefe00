"""What a run shows of the program. `profile` stores the part that names no file as a mark."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Line(NamedTuple):
    path: str  # with links resolved
    number: int


@dataclass
class LoaderFacts:
    line: Line | None
    direct: bool  # made by that line itself, and not by a library under it
    kind: str  # its class
    callers: list[Line] = field(default_factory=list)  # of that line, innermost first
    num_workers: int = 0
    prefetch_factor: int = 0
    pin_memory: bool = False
    persistent_workers: bool = False
    iterable: bool = False  # it, or another loader of that line
    length: int | None = None
    samples: int | None = None
    batch_size: int | None = None
    #: Its batches are stacks of tensors, made by the stock `collate_fn`.
    stacks: bool = False
    image_folder: bool = False  # Its samples are read by torchvision's own class.
    epochs: int = 0  # begun
    iterated_at: Line | None = None
    batch_bytes: int = 0
    holds: str | None = None  # in its data set: what workers would share, repeat or lose
    random: bool = False  # its samples draw random numbers
    changes: bool = False  # its data set is changed between epochs

    @property
    def epoch_bytes(self) -> float:
        """Of all its batches. Infinite if unknown."""
        if not (self.samples and self.batch_size):
            return float("inf")
        return self.batch_bytes * self.samples / self.batch_size


class Upload(NamedTuple):
    line: Line
    from_loader: bool
    blocking: bool
    pinned: bool

    @property
    def must_block(self) -> bool:
        """Pageable memory is read before the call returns. A pinned buffer of the program's own
        is read later, by when it may have been filled again.
        """
        return self.pinned and not self.from_loader


class Region(NamedTuple):
    """A forward pass: the lines of its first and last call of a model."""

    start: Line
    end: int
    #: By name, what holds floats at its backward pass: "tensor", "nest" or another "object".
    floats: dict[str, str]


@dataclass
class ModelFacts:
    #: An expression for it that is valid before this line. None: there is none.
    name: str | None
    line: Line | None
    float32: bool = True
    convolves: bool = False
    channels_first: bool = False  # in the weights of a 2-D convolution, with no 3-D one
    fixed_shapes: bool = True  # of its inputs
    #: Its forward is torch.nn's own, like a Sequential's, which `.compile()` would pass over.
    stock: bool = False


class OptimizerFacts(NamedTuple):
    kind: str
    can_fuse: bool
    line: Line | None = None


@dataclass
class Facts:
    optimizers: list[OptimizerFacts] = field(default_factory=list)
    scales_loss: bool = False
    #: The libraries' files that led to the first backward pass.
    via: list[str] = field(default_factory=list)
    #: The program's own options: those that are off, those that take a whole number, and those
    #: that take a word, with what `flags` knows of their choices and values.
    switches: list[str] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)
    words: dict[str, list[str]] = field(default_factory=dict)
    #: Which of PyTorch's global settings are on.
    settings: list[str] = field(default_factory=list)
    #: Which of the things in `sources.USES` the user's code holds, whether or not it has run.
    uses: list[str] = field(default_factory=list)
    # Of a trial:
    cuda: bool = False
    ampere: bool = False  # The GPU has TF32 and bfloat16.
    memory_bytes: int = 0  # of the GPU
    one_gpu: bool = False  # It sees no more.
    ranks: int = 1
    trains: bool = True
    generates: bool = False
    generates_by_transformers: bool = False
    #: What a step of inference makes: how many, and of what.
    yields: tuple[float, str] | None = None
    has_losses: bool = False  # or, in inference, outputs
    losses_repeat: bool = True  # between two untouched runs
    files: list[str] = field(default_factory=list)  # the user's own
    packaged: list[str] = field(default_factory=list)  # those that are part of a package
    loader: LoaderFacts | None = None  # the one that feeds the training
    cache_emptied: list[Line] = field(default_factory=list)
    # Of a trial that finds lines:
    uploads: list[Upload] = field(default_factory=list)
    uploaders: list[Line] = field(default_factory=list)  # that call a function which uploads
    downloads: list[Line] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    updates: list[Line] = field(default_factory=list)  # that led to a backward pass or a step
    calls: list[Line] = field(default_factory=list)  # that led to a call of a model
    forwards: list[Line] = field(default_factory=list)  # the first of each `forward` that ran
    #: Where `.item()` was called, and whether it gave a float.
    reads: list[tuple[Line, bool]] = field(default_factory=list)
    models: list[ModelFacts] = field(default_factory=list)
    checked_metrics: list[str] = field(default_factory=list)  # their classes
    #: How many tensors of a batch stay on the host, with all their casts and views.
    not_uploaded: int | None = None
    recomputes: bool = False  # A module runs inside a backward pass.
    keeps_graph: bool = False  # A model runs with gradients on.
    draws: bool = True  # Its steps take PyTorch's random numbers, as dropout does.
    buffer_reused: bool = False
    changed_after_upload: bool = False
    autocast: bool = False
    compiled: bool = False
    compiled_at: Line | None = None

    @property
    def is_half(self) -> bool:
        """Whether its models run in half precision."""
        return self.autocast or bool(self.models and not any(m.float32 for m in self.models))
