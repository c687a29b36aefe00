"""What `tune` measured. Every speed here is without a profiler, unless it is called predicted."""

from dataclasses import asdict, dataclass, field
from typing import Any

from nsysan._model.events import Notice
from nsysan._results.base import Tabular
from nsysan._results.diagnosis import Finding
from nsysan._results.work import Saving

ISOLATIONS = {
    "overlay": "Each run wrote to a throwaway overlay of the file system.",
    "read_only": "Each run saw your files read-only, and wrote to a throwaway folder.",
    "landlock": "Landlock kept each run from changing your files; it wrote to a throwaway folder.",
    "none": "The runs were not isolated: what they wrote is in your files.",
}


@dataclass(frozen=True)
class Rung:
    """One trial: the kept rungs above it, and `fixes`. The first is the job as it is."""

    fixes: list[str]
    title: str
    steps_per_s: float | None  # None if the trial failed
    low: float | None  # its slowest run
    high: float | None  # and its fastest
    predicted: float | None
    kept: bool
    reason: str
    runs: int
    gain: float | None  # its speed over that of the last kept rung, in runs that took turns
    peak_memory_bytes: int | None = None  # that tensors took on the GPU
    #: Of several fixes, for some: the speed with all over the speed without that one.
    parts: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class KeptEdit:
    """One edit that a kept fix needs."""

    fix: str
    location: str  # file:line before the patch, or "the command"
    text: str
    in_patch: bool


@dataclass(frozen=True)
class Untried:
    fix: str
    reason: str
    predicted: float | None  # steps/s with it, the kept fixes and those predicted above it


@dataclass(frozen=True)
class Tuning(Tabular):
    command: str
    device: str
    isolation: str  # a key of ISOLATIONS
    summary: str
    rungs: list[Rung]
    changes: list[KeptEdit]
    arguments: list[str]  # to add to the command
    patch: str | None  # the file; None if no kept fix has an edit
    diff: str  # its text, without what looks like a secret
    check: str  # how the work was checked, with the tolerances
    unreached: list[str] | None  # file:lines that no run has reached; None without a rehearsal
    untried: list[Untried]
    remaining: list[Finding]  # of the last profile; their lines are those after the patch
    stopped: str | None  # what cut the search short: "interrupted", "budget" or "failed"
    runs: int
    seconds: float
    warnings: list[Notice]
    start_up_s: float | None = None  # that the kept fixes add, once
    pays_after_steps: int | None = None  # by when that is won back
    #: The speed with the kept fixes over that without, with validation and sampling counted in.
    whole_gain: float | None = None
    #: Changes of the recipe, such as less padding, that would gain more. They are never patched.
    recipe: list[Saving] = field(default_factory=list)

    _TABLE = "rungs", Rung

    @property
    def isolation_in_words(self) -> str:
        return ISOLATIONS[self.isolation]

    @property
    def cost_in_words(self) -> str:
        """What the speeds of the rungs leave out."""
        said = ""
        if (self.start_up_s or 0) >= 1 and self.pays_after_steps:
            said = (
                f"The fixes add {self.start_up_s:.0f} s to the start, "
                f"which is won back after {self.pays_after_steps:,} steps. "
            )
        if self.whole_gain:
            said += f"With its validation or sampling, the job is {self.whole_gain:.2f}× as fast."
        return said.strip()

    def _rows(self) -> list[dict[str, Any]]:
        return [asdict(rung) | {"fixes": " ".join(rung.fixes)} for rung in self.rungs]

    def _columns(self) -> list[str]:
        return [name for name in super()._columns() if name != "parts"]

    def _headline(self) -> str:
        return self.summary
