"""What the straggler does that the other ranks do not."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Literal

from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ranks.summary import RankSummary
from nsysan._base.units import duration, percent
from nsysan._results.advice import Advice
from nsysan._results.ranks import Excess

_WORTH_NAMING = 0.1  # of the cost
_MOST_KERNELS = 3
_SAME_COUNT = 0.02
WAITING = (Owner.WAITING_ON_PEER.id, Owner.EXPOSED_COMMUNICATION.id)
_HOST_WORK = (Owner.HOST_SYNC.id, Owner.HOST_BOUND.id)


@dataclass(frozen=True)
class Explanation:
    doing: str
    excess: list[Excess]
    evidence: list[str]
    locations: list[str]
    advice: list[Advice]


@dataclass(frozen=True)
class Contrast:
    """Windows differ in length, so each rank's figures are scaled to the time compared."""

    late: RankSummary
    others: list[RankSummary]
    total_ns: int
    step_count: int | None

    def scaled(self, summary: RankSummary, amount: float) -> float:
        if self.step_count and summary.window.kind == "steps":
            return amount * self.step_count / len(summary.step_names)
        return amount * self.total_ns / max(summary.budget.total_ns, 1)

    def usual(self, measure: Callable[[RankSummary], float]) -> float:
        return median(self.scaled(other, measure(other)) for other in self.others)

    def extra(self, measure: Callable[[RankSummary], float]) -> int:
        return round(self.scaled(self.late, measure(self.late)) - self.usual(measure))

    def extras(self, measure: Callable[[RankSummary], dict[str, int]]) -> dict[str, int]:
        """The largest first."""
        found = {
            name: self.extra(lambda summary, name=name: measure(summary).get(name, 0))  # type: ignore[misc]
            for name in measure(self.late)
        }
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))

    def time(self, ns: float) -> str:
        return f"{duration(ns / self.step_count)} a step" if self.step_count else duration(ns)


def explain(contrast: Contrast, cost_ns: int, inferred: bool) -> Explanation:
    least, late, count = _WORTH_NAMING * cost_ns, contrast.late, contrast.step_count
    parts = contrast.extras(lambda p: {"compute": p.budget.compute_ns, "copy": p.budget.copy_ns})
    causes = contrast.extras(lambda p: p.causes)
    kernels = dict(list(contrast.extras(lambda p: p.kernels).items())[:_MOST_KERNELS])
    groups: dict[Literal["budget", "cause", "kernel"], dict[str, int]]
    groups = {"budget": parts, "cause": causes, "kernel": kernels}
    excess = [
        Excess(kind, name, ns // count if count else None, ns)
        for kind, extras in groups.items()
        for name, ns in extras.items()
        if ns >= least
    ]
    excess.sort(key=lambda each: -each.extra_ns)
    findings = contrast.extras(lambda p: _own_losses(p, inferred))
    worst, lost = next(iter(findings.items()), ("", 0))
    queued = causes.get("device_gap", 0)
    most = max(lost, parts["compute"], queued)
    if most < least:
        doing = "No finding accounts for the difference."
    elif most == lost:
        finding = next(each for each in late.findings if each.id == worst)
        return Explanation(
            finding.summary, excess, finding.evidence, finding.locations, finding.advice
        )
    elif most == queued:
        doing = (
            f"Its queued operations wait {contrast.time(queued)} longer to start: look for "
            "another process on its GPU."
        )
    else:
        doing = _slow_on_gpu(contrast, parts["compute"])
    return Explanation(doing, excess, [], [], [])


def _own_losses(summary: RankSummary, inferred: bool) -> dict[str, int]:
    """Each finding's cost. Alone, a rank files an unnamed wait for its peers under host work."""
    losses = {each.id: each.cost_ns for each in summary.findings if each.id not in WAITING}
    for id_ in losses.keys() & _HOST_WORK if inferred else ():
        losses[id_] = max(losses[id_] - summary.blocked_ns, 0)
    return losses


def _slow_on_gpu(contrast: Contrast, extra: int) -> str:
    said = f"Its GPU computes {contrast.time(extra)} longer"
    count = contrast.usual(lambda p: p.kernel_count)
    more = contrast.extra(lambda p: p.kernel_count) / max(count, 1)
    if more > _SAME_COUNT:
        return f"{said}, and runs {percent(more)} more kernels: it is given more work."
    if contrast.late.gpu and contrast.late.gpu not in {other.gpu for other in contrast.others}:
        return f"{said}, and is another model: {contrast.late.gpu}."
    return (
        f"{said}, in no more kernels: its inputs are larger, or its GPU is throttled or shared "
        "(see `nvidia-smi -q -d PERFORMANCE`)."
    )
