"""Which parts of the budget, which causes and which kernels account for a difference."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from nsysan._analysis.comparing.summary import RunSummary
from nsysan._results.comparison import Change

_LISTED = 0.005  # of a step
_MOST = 5


def budget_of(run: RunSummary) -> dict[str, int]:
    device = run.device
    return {
        "compute": device.compute_ns,
        "communication": device.communication_ns,
        "copy": device.copy_ns,
        "idle": device.idle_ns,
    }


def per_step(
    runs: Sequence[RunSummary], totals: Callable[[RunSummary], Mapping[str, int]]
) -> dict[str, int] | None:
    """The mean over repeats, or None if one has no steps."""
    mean: Counter[str] = Counter()
    for run in runs:
        if not run.steps:
            return None
        mean.update({name: round(ns / run.steps / len(runs)) for name, ns in totals(run).items()})
    return dict(mean.most_common())


def find_changes(base: Sequence[RunSummary], new: Sequence[RunSummary]) -> list[Change]:
    views: dict[Literal["budget", "cause", "kernel"], Callable[[RunSummary], Mapping[str, int]]] = {
        "budget": budget_of,
        "cause": lambda run: run.device.causes,
        "kernel": lambda run: run.kernels,
    }
    changes, step = [], 0
    for kind, totals in views.items():
        before, after = per_step(base, totals), per_step(new, totals)
        if before is None or after is None:
            return []
        step = step or min(sum(before.values()), sum(after.values()))
        found = [
            Change(kind, name, before.get(name, 0), after.get(name, 0)) for name in before | after
        ]
        found.sort(key=lambda change: -abs(change.after_ns - change.before_ns))
        changes += [c for c in found[:_MOST] if abs(c.after_ns - c.before_ns) > _LISTED * step]
    return changes
