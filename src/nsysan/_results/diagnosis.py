"""Results that judge and foretell: the diagnosis and the prediction."""

from dataclasses import asdict, dataclass, field
from math import prod
from typing import Any

from nsysan._base.units import figure
from nsysan._results.advice import Advice, Estimate, Opportunity
from nsysan._results.base import DeviceBudget, Result
from nsysan._results.measures import Compute, CopyGroup, Kernel
from nsysan._results.work import MemoryUse, UsefulWork

NO_FINDING = ("healthy", "inconclusive")  # the verdicts that are not the id of a finding


@dataclass(frozen=True)
class Span:
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class FunctionTime:
    """Lost time by the user's innermost Python function."""

    name: str
    location: str  # its costliest line
    cost_ns: int
    samples: int | None  # None where frames are exact
    callee: str | None  # the library function under it


@dataclass(frozen=True)
class Finding:
    id: str
    device: int
    cost_ns: int  # measured lost time, not a predicted gain
    cost_per_step_ns: int | None
    share: float  # of the window
    summary: str
    evidence: list[str]
    locations: list[str]
    fixes: list[str]
    advice: list[Advice]
    inferred: bool
    period_steps: int | None
    worst_step: str | None
    look_at: Span
    functions: list[FunctionTime] = field(default_factory=list)


@dataclass(frozen=True)
class PlanStep:
    """The speed with this fix and all before it."""

    fix: str
    title: str
    steps_per_s: float
    low: float
    high: float
    bottleneck: str
    advice: Advice
    assumes: str | None = None


@dataclass(frozen=True)
class DeviceDiagnosis(DeviceBudget):
    causes: dict[str, int]
    copies: list[CopyGroup]
    unexplained_ns: int


@dataclass(frozen=True)
class Diagnosis(Result):
    verdict: str
    summary: str
    devices: list[DeviceDiagnosis]
    findings: list[Finding]
    plan: list[PlanStep]
    ceiling_steps_per_s: float | None  # if only kernels took time, as the plan leaves them
    top_kernels: list[Kernel]
    framework: str | None = None
    samples_per_s: float | None = None
    compute: list[Compute] = field(default_factory=list)
    opportunities: list[Opportunity] = field(default_factory=list)
    unprofiled_steps_per_s: float | None = None  # from `profile --calibrate`
    memory: MemoryUse = field(default_factory=MemoryUse)
    work: UsefulWork = field(default_factory=UsefulWork)

    def _less_work_leads(self) -> bool:
        """Whether the savings gain more than the plan does, and more than faster kernels do."""
        rate = self.trace.steps_per_s
        planned = self.plan[-1].steps_per_s / rate if self.plan and rate else 1
        faster = prod(each.gain or 1 for each in self.opportunities)
        return prod(each.gain.expected or 1 for each in self.work.savings) > max(planned, faster)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            asdict(f) | {"locations": " ".join(f.locations), "fixes": " ".join(f.fixes)}
            for f in self.findings
        ]

    def _columns(self) -> list[str]:
        costs = ["cost_ns", "cost_per_step_ns", "share"]
        return ["id", "device", *costs, "summary", "locations", "fixes"]

    def _headline(self) -> str:
        return self.summary


@dataclass(frozen=True)
class FixEffect:
    fix: str
    applies: bool
    gain: float | None  # the speed with it over the speed with only the others
    note: str | None


@dataclass(frozen=True)
class Prediction(Result):
    steps_per_s: Estimate
    summary: str
    fixes: list[FixEffect]
    assumptions: list[str]
    bottleneck: str | None
    cannot_predict: str | None  # the reason
    replay_error: float | None  # of the unchanged replay against the trace
    replayed_steps: int | None

    _TABLE = "fixes", FixEffect

    def _headline(self) -> str:
        return self.summary


def rate_range(low: float, high: float) -> str:
    return f"{figure(low)} to {figure(high)}"
