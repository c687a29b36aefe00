"""A distributed job: its ranks side by side, and who waits for whom."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nsysan._model.events import Notice
from nsysan._results.advice import Advice
from nsysan._results.base import Budget, Tabular, Window, field_names


@dataclass(frozen=True)
class StepFigures:
    """One rank's row of a rank-by-step map: each list runs parallel to `Ranks.steps`."""

    length_ns: list[int]
    compute_ns: list[int]
    waiting_ns: list[int]  # as `Rank.waiting_ns`; the rank that is waited for has the least
    start_ns: list[int] = field(default_factory=list)  # on the clock of the rank's own file


@dataclass(frozen=True)
class Rank(Budget):
    """One process. Times are totals over its own window, which is on its own file's clock."""

    name: str  # unique in the job
    file: str
    pid: int
    rank: int | None  # if the trace or its file name gives one
    gpu: str | None
    window: Window
    clock_offset_ns: int | None  # add it to this file's times to get the job's clock
    step_count: int | None
    steps_per_s: float | None
    communication_hidden_ns: int  # `communication_ns` is the exposed part
    waiting_ns: int  # exposed communication, and idle time while the host waits for a peer
    verdict: str
    summary: str
    by_step: StepFigures | None  # None if its steps could not be matched with the others'
    source: str = ""  # `file`, with the folders that tell it from others of that name


@dataclass(frozen=True)
class Excess:
    """Something on which the straggler spends more time than the other ranks."""

    kind: Literal["budget", "cause", "kernel"]
    name: str
    extra_per_step_ns: int | None
    extra_ns: int


@dataclass(frozen=True)
class Straggler:
    name: str
    file: str
    pid: int
    rank: int | None
    cost_ns: int  # how much longer than it the typical other rank waits
    cost_per_step_ns: int | None
    share: float  # of the time compared
    late_steps: int | None  # of `Ranks.step_count`
    doing: str
    excess: list[Excess]  # the largest first
    evidence: list[str]
    locations: list[str]
    advice: list[Advice] = field(default_factory=list)


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str


@dataclass(frozen=True)
class Ranks(Tabular):
    window: Window  # what all ranks recorded, on the job's clock
    warnings: list[Notice]
    verdict: Literal["straggler", "balanced", "inconclusive"]
    summary: str
    clock: Literal["shared", "collectives", "session_start", "steps", "unaligned"]
    step_count: int | None  # steps that every rank recorded
    steps_per_s: float | None  # the slowest rank's
    straggler: Straggler | None
    ranks: list[Rank]
    unreadable: list[Unreadable]
    steps: list[str]  # the names of the steps in `Rank.by_step`; may be empty

    def _rows(self) -> list[dict[str, Any]]:
        late = self.straggler.name if self.straggler else None
        return [vars(rank) | {"straggler": rank.name == late} for rank in self.ranks]

    def _columns(self) -> list[str]:
        who = ["name", "file", "pid", "rank", "step_count", "steps_per_s"]
        talk = ["communication_hidden_ns", "waiting_ns"]
        return [*who, *field_names(Budget), *talk, "verdict", "straggler"]

    def _headline(self) -> str:
        return self.summary
