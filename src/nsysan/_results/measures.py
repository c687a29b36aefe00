"""Results that only measure: gaps, overlap, steps, kernels and ranges."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nsysan._base.units import duration, figure, percent, plural
from nsysan._model.kernels import KIND_WORDS
from nsysan._results.advice import Opportunity
from nsysan._results.base import Budget, DeviceBudget, Result, field_names


@dataclass(frozen=True)
class Gap:
    """An idle interval, described by the cause that took most of it."""

    start_ns: int
    duration_ns: int
    cause: str
    call: str | None
    range: str | None
    trigger: str | None
    thread: str | None
    mechanism: str | None  # of `input_pipeline`: the cause it would have had elsewhere
    inferred: bool
    location: str | None


@dataclass(frozen=True)
class DeviceGaps(DeviceBudget):
    causes: dict[str, int]
    gap_count: int
    gaps: list[Gap]


@dataclass(frozen=True)
class Gaps(Result):
    devices: list[DeviceGaps]

    def _rows(self) -> list[dict[str, Any]]:
        return [{"device": d.device, **asdict(gap)} for d in self.devices for gap in d.gaps]

    def _columns(self) -> list[str]:
        return ["device", *field_names(Gap)]

    def _headline(self) -> str:
        sentences = []
        for d in self.devices:
            who = f"GPU {d.device}" if len(self.devices) > 1 else "The GPU"
            if not d.idle_ns:
                sentences.append(f"{who} is never idle.")
                continue
            cause = max(d.causes, key=d.causes.__getitem__)
            sentences.append(
                f"{who} is idle {percent(d.idle_ns / d.total_ns)} of the time, "
                f"{percent(d.causes[cause] / d.idle_ns)} of that from {cause}."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class CopyGroup:
    direction: str
    memory: str
    count: int
    bytes: int | None
    total_ns: int  # a union, as is `hidden_ns`
    hidden_ns: int
    bytes_per_s: float | None


@dataclass(frozen=True)
class DeviceOverlap(DeviceBudget):
    memcpy_ns: int
    memcpy_hidden_ns: int
    communication_hidden_ns: int
    copies: list[CopyGroup]


@dataclass(frozen=True)
class Overlap(Result):
    devices: list[DeviceOverlap]

    def _rows(self) -> list[dict[str, Any]]:
        return [{"device": d.device, **asdict(group)} for d in self.devices for group in d.copies]

    def _columns(self) -> list[str]:
        return ["device", *field_names(CopyGroup)]

    def _headline(self) -> str:
        total = sum(d.memcpy_ns for d in self.devices)
        hidden = sum(d.memcpy_hidden_ns for d in self.devices)
        if not total:
            return "No copy ran in this window."
        share = percent(hidden / total) if hidden else "none"
        return f"Copies take {duration(total)}; {share} of that is hidden under compute."


@dataclass(frozen=True)
class Step(Budget):
    name: str
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class ProcessSteps:
    pid: int
    count: int
    steps_per_s: float


@dataclass(frozen=True)
class Steps(Result):
    count: int | None
    steps_per_s: float | None
    source: Literal["hook", "ranges", "kernels"] | None
    device: int | None  # whose budget the steps show
    steps: list[Step]
    processes: list[ProcessSteps]

    _TABLE = "steps", Step

    def _columns(self) -> list[str]:
        return ["name", "start_ns", "end_ns", *field_names(Budget)]

    def _headline(self) -> str:
        if self.count is None or self.steps_per_s is None:
            return "No steps were found."
        return f"{plural(self.count, 'step')} at {figure(self.steps_per_s)} steps/s."


@dataclass(frozen=True)
class Kernel:
    name: str
    short_name: str
    count: int
    total_ns: int  # a sum: concurrent kernels both count
    kind: str = "other"
    precision: str | None = None  # this and the next are None where the name does not tell
    tensor_cores: bool | None = None


@dataclass(frozen=True)
class Compute:
    """All kernels of one kind and precision."""

    kind: str
    precision: str | None
    tensor_cores: bool | None
    count: int
    total_ns: int
    share: float  # of the time of all kernels but communication


@dataclass(frozen=True)
class Kernels(Result):
    kernels: list[Kernel]
    compute: list[Compute] = field(default_factory=list)
    opportunities: list[Opportunity] = field(default_factory=list)

    _TABLE = "kernels", Kernel

    def _headline(self) -> str:
        if not self.compute:
            return "No kernel computed in this window."
        return (
            f"Compute is {describe_kinds(self.compute, 2)}. {describe_tensor_cores(self.compute)}"
        )


def shares(compute: list[Compute], key: str) -> list[tuple[Any, float]]:
    """Added up by one field, the largest first."""
    totals: defaultdict[Any, float] = defaultdict(float)
    for row in compute:
        totals[getattr(row, key)] += row.total_ns
    whole = sum(totals.values())
    return sorted(((name, ns / whole) for name, ns in totals.items()), key=lambda each: -each[1])


def describe_kinds(compute: list[Compute], most: int) -> str:
    return ", ".join(
        f"{percent(share)} {KIND_WORDS[kind]}"
        for kind, share in shares(compute, "kind")[:most]
        if share >= 0.02
    )


def describe_tensor_cores(compute: list[Compute]) -> str:
    used = dict(shares(compute, "tensor_cores"))
    on, unknown = used.get(True, 0), used.get(None, 0)
    if unknown >= 0.95:
        return "The names do not tell whether tensor cores are used."
    types = shares([row for row in compute if row.tensor_cores], "precision")
    named = " and ".join(name for name, share in types if name and share >= 0.1)
    text = f"{percent(on) if on else 'None'} of it is on tensor cores"
    text += f", in {named}" * bool(named)
    return text + (f"; of {percent(unknown)} the names do not tell." if unknown >= 0.05 else ".")


@dataclass(frozen=True)
class Range:
    """All ranges of one name, and the GPU work launched inside them."""

    name: str
    count: int
    host_ns: int
    gpu_ns: int  # a sum of durations
    operations: int
    cross_thread: bool  # some of the work was launched by another thread, as in `backward()`


@dataclass(frozen=True)
class Ranges(Result):
    ranges: list[Range]

    _TABLE = "ranges", Range

    def _headline(self) -> str:
        return f"{plural(len(self.ranges), 'range name')}, by the GPU time launched inside."
