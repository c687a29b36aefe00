"""Runs side by side, and the gate."""

from dataclasses import dataclass
from typing import Literal

from nsysan._model.events import Notice
from nsysan._results.base import Tabular, Window


@dataclass(frozen=True)
class Forecast:
    """What the run before foretold for the fixes whose findings are gone in this one."""

    fixes: list[str]
    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Run:
    """One trace, or the mean of a folder of repeats. Times are per step; None without steps."""

    file: str
    repeats: list[float]  # the steps/s of each
    gpus: list[str | None]
    window: Window
    step_count: int | None
    steps_per_s: float | None
    speedup: float | None  # over the first run
    speedup_over_previous: float | None
    compute_ns: int | None
    communication_ns: int | None
    copy_ns: int | None
    idle_ns: int | None
    idle_share: float
    memcpy_hidden_share: float | None
    causes: dict[str, int] | None
    verdict: str
    predicted: Forecast | None
    peak_memory_bytes: int | None = None  # that tensors took on the GPU; of repeats, the largest


@dataclass(frozen=True)
class Change:
    """Time per step in the first run and in the last."""

    kind: Literal["budget", "cause", "compute", "kernel"]
    name: str
    before_ns: int
    after_ns: int
    before_launches: float | None = None  # these three are for kernels, and their kinds
    after_launches: float | None = None
    note: str | None = None


@dataclass(frozen=True)
class Slowdown:
    """Percent of the first run's steps/s that the last run loses, with its 95% interval."""

    expected: float
    low: float
    high: float
    measured_spread: bool  # from repeats, rather than estimated from one run's idle time


@dataclass(frozen=True)
class Comparison(Tabular):
    window: Window  # of the first run
    warnings: list[Notice]
    summary: str
    runs: list[Run]
    changes: list[Change]
    slowdown: Slowdown | None
    max_slowdown: float | None
    gate: Literal["pass", "fail", "inconclusive"] | None
    gate_reason: str | None
    memory_growth: float | None = None  # percent, of the last run's peak over the first's
    max_memory_growth: float | None = None

    _TABLE = "runs", Run

    def _columns(self) -> list[str]:
        rates = ["steps_per_s", "speedup", "speedup_over_previous"]
        budget = ["compute_ns", "communication_ns", "copy_ns", "idle_ns"]
        return ["file", "step_count", *rates, *budget, "memcpy_hidden_share", "verdict"]

    def _headline(self) -> str:
        return self.summary
