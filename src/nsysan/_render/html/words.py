"""Ids as a newcomer reads them."""

from typing import NamedTuple

from nsysan._analysis.findings.registry import KIND_BY_ID
from nsysan._analysis.fixes.registry import FIXES
from nsysan._model.causes import Cause
from nsysan._results.base import Budget
from nsysan._results.comparison import Run
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.ranks import Rank, Ranks


class Meaning(NamedTuple):
    label: str
    detail: str


TONES = {
    "compute": Meaning("Computing", "A kernel or a graph runs."),
    "communication": Meaning("Communicating", "An NCCL kernel runs with no compute over it."),
    "copy": Meaning("Copying", "A copy or memset runs with no compute over it."),
    **{cause.id: Meaning(cause.about.label, cause.about.detail) for cause in Cause},
    "peer": Meaning("Waiting for another rank", "The CPU waits for a message or at a barrier."),
    "idle": Meaning("Idle", "Nothing runs."),
}
_NO_FINDING = {
    "healthy": "Little time lost",  # which says nothing of the kernels' own speed
    "inherent": "Between kernels",
    "unexplained": "No finding",
}
LABELS = {tone: meaning.label for tone, meaning in TONES.items()}
WORKING = ("compute", "communication", "copy")

STEP_SOURCES = {
    "hook": "marked by nsysan profile",
    "ranges": "found from repeating ranges",
    "kernels": "found from the repeating kernel sequence",
}
CLOCKS = {
    "shared": "The ranks were recorded on one clock.",
    "collectives": "The ranks' clocks were aligned by their collectives.",
    "session_start": "The ranks' clocks were aligned by the wall clock.",
    "steps": "The ranks' clocks were aligned by their steps.",
    "unaligned": "The ranks' clocks could not be aligned.",
}


def sections(diagnosis: Diagnosis) -> dict[str, str]:
    """The places that a run's contents lead to."""
    own = {"memory": diagnosis.memory.peak_bytes, "layers": diagnosis.work.modules}
    found = {"timeline": "Timeline"} | {at: at.capitalize() for at in own if own[at]}
    return found | {"kernels": "Kernels", "causes": "Lost time", "ranges": "Ranges", "gaps": "Gaps"}


def verdict(id_: str) -> str:
    return KIND_BY_ID[id_].label if id_ in KIND_BY_ID else _NO_FINDING.get(id_, id_.capitalize())


def with_labels(text: str) -> str:
    return " ".join(verdict(word) if word in KIND_BY_ID else word for word in text.split(" "))


def fix(id_: str) -> str:
    label = FIXES[id_].label
    return label if "_" in label or "." in label else label[0].upper() + label[1:]


def miss(predicted: float, measured: float) -> str:
    error = predicted / measured - 1
    return (
        f"{abs(error):.0%} too {'high' if error > 0 else 'low'}" if abs(error) >= 0.005 else "exact"
    )


def parts(budget: Budget, causes: dict[str, int] | None) -> dict[str, int]:
    """The budget by tone, without its empty parts."""
    working = (budget.compute_ns, budget.communication_ns, budget.copy_ns)
    every = dict(zip(WORKING, working, strict=True)) | (causes or {"idle": budget.idle_ns})
    return {tone: ns for tone, ns in every.items() if ns}


def rank_parts(rank: Rank) -> dict[str, int]:
    peer = min(max(rank.waiting_ns - rank.communication_ns, 0), rank.idle_ns)
    return parts(rank, {"peer": peer, "idle": rank.idle_ns - peer})


def waiting_tone(job: Ranks) -> str:
    """NCCL waits inside its kernels, and other libraries on the CPU."""
    talking = sum(rank.communication_ns for rank in job.ranks)
    return "communication" if 2 * talking > sum(rank.waiting_ns for rank in job.ranks) else "peer"


def run_parts(run: Run) -> dict[str, int]:
    """Of one step, for a run that has steps."""
    times = (run.compute_ns, run.communication_ns, run.copy_ns, run.idle_ns)
    return parts(Budget(*(ns or 0 for ns in times)), run.causes)
