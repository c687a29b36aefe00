"""What the `probe` mark holds. Sizes are bytes, amounts are for one step, and None is unknown."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Held(NamedTuple):
    location: str
    via: str | None
    bytes: int


class Trained(NamedTuple):
    name: str
    elements: int
    untouched: int  # of an embedding table: in rows that the step cannot have looked up


@dataclass
class TokenCount:
    positions: float
    #: Without padding; and if each batch were only as wide as its longest row.
    tokens: float | None = None
    trimmed: float | None = None


@dataclass
class Probe:
    peak: int | None = None
    reserved: int | None = None
    total: int | None = None
    #: What PyTorch could have: that which is free, and that which it holds.
    room: int | None = None
    growth: int | None = None
    weights: int | None = None
    gradients: int | None = None
    optimizer_state: int | None = None
    activations: int | None = None
    #: What does not grow with the batch; what larger steps than the probed one took besides.
    fixed: int | None = None
    beyond: int = 0
    #: What the activations would grow by without checkpointing.
    spared: int | None = None
    lines: list[Held] | None = None
    over_step: list[int] | None = None
    batch: int | None = None
    text: TokenCount | None = None  # the mean of the warm-up's steps
    #: That mean over the step whose FLOPs were counted, which may have had long batches.
    usual_size: float = 1.0
    flops: int | None = None  # without those recomputed
    recomputed: int | None = None
    attention: bool = False  # some of them are a fused attention's
    checkpoint: tuple[str, str] | None = None  # the user's line, and the library's
    collective_elements: int | None = None
    gradient_width: int | None = None
    trained: list[Trained] = field(default_factory=list)
    repeats: dict[str, int] = field(default_factory=dict)  # how many modules share a name
    #: Reasons, by the key of the result.
    unknown: dict[str, str] = field(default_factory=dict)
