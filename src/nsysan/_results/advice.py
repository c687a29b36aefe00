"""What to change, and what that is expected to give."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Advice:
    fix: str | None  # the id that `predict` takes, if it can model this
    text: str
    code: str | None


@dataclass(frozen=True)
class Estimate:
    """All None where no prediction can be made."""

    expected: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Opportunity:
    """Compute time that a setting would shorten. Gains are on top of the fixes in `after`."""

    id: str
    title: str
    device: int
    cost_ns: int  # measured time of the kernels that it would change
    cost_per_step_ns: int | None
    share: float  # of the time of all kernels but communication
    subject: str  # what those kernels are
    evidence: list[str]
    changes_numerics: bool
    numerics: str
    advice: Advice
    after: list[str]  # the plan, and the opportunities before this one
    compute_speedup: Estimate
    steps_per_s: Estimate
    gain: float | None  # that speed over the speed without it
    bottleneck: str | None
    kinds: dict[str, float] = field(default_factory=dict)  # `share`, by the kind of kernel
