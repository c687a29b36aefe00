"""How much room a job has, and whether its work is useful. None is unknown."""

from dataclasses import dataclass, field

from nsysan._results.advice import Estimate


@dataclass(frozen=True)
class MemoryPart:
    name: str  # weights, gradients, optimizer_state or activations
    bytes: int  # at its own largest


@dataclass(frozen=True)
class MemoryLine:
    location: str
    via: str | None  # the library's line, if the user's only led to it
    bytes: int


@dataclass(frozen=True)
class MemoryUse:
    peak_bytes: int | None = None
    reserved_bytes: int | None = None
    total_bytes: int | None = None
    parts: list[MemoryPart] | None = None
    lines: list[MemoryLine] | None = None  # at the peak of one step
    over_step: list[int] | None = None  # bytes in use, from its first allocation to its last
    growth_per_step_bytes: int | None = None
    batch_size: int | None = None
    largest_batch: int | None = None


@dataclass(frozen=True)
class ModuleTime:
    """Kernel time in one step, with that of the modules inside."""

    name: str  # `*` stands for each of a row of blocks
    count: int | None
    forward_ns: int
    backward_ns: int
    recompute_ns: int

    @property
    def total_ns(self) -> int:
        return self.forward_ns + self.backward_ns + self.recompute_ns


@dataclass(frozen=True)
class ParameterTime:
    name: str
    elements: int
    optimizer_ns: int  # the optimizer's kernel time a step, shared out by elements


@dataclass(frozen=True)
class Generation:
    """For a usual prompt, or batch of prompts."""

    first_token_ns: int
    next_token_ns: int
    prefill_ns: int  # this and the next: kernel time
    decode_ns: int
    new_tokens: float  # in each sequence


@dataclass(frozen=True)
class Saving:
    """A change that does less work for the same samples. It comes on top of those before it."""

    id: str
    title: str
    evidence: str
    text: str
    recipe: str | None  # how it changes the recipe, if it does
    gain: Estimate  # samples/s with it over samples/s without


@dataclass(frozen=True)
class UsefulWork:
    tokens_per_s: float | None = None  # without padding
    padding_share: float | None = None
    recompute_share: float | None = None  # of the FLOPs that run
    flops_per_step: int | None = None  # without those recomputed
    precision: str | None = None
    peak_flops_per_s: float | None = None
    mfu: float | None = None
    modules: list[ModuleTime] | None = None
    parameters: list[ParameterTime] | None = None
    generation: Generation | None = None
    communication_bytes_per_step: int | None = None
    communication_bytes_per_s: float | None = None
    savings: list[Saving] = field(default_factory=list)
    #: Why a key is null, where there is more to say than that the hook did not run.
    unknown: dict[str, str] = field(default_factory=dict)
