"""Runs side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, geometric_mean, mode
from typing import Literal

from nsysan._analysis.compare.gate import (
    Gate,
    find_slowdown,
    judge,
    judge_memory,
    memory_growth,
    worst_of,
)
from nsysan._analysis.compare.kernels import Tally, explain, kernel_tallies, kind_tallies
from nsysan._analysis.compare.seen import fixes_seen
from nsysan._analysis.compare.summary import RunSummary
from nsysan._analysis.fixes import cuda_graph
from nsysan._analysis.measure.blind_spots import UNRELIABLE_IDLE
from nsysan._analysis.replay.forecaster import Forecaster, WhatIf
from nsysan._base.units import duration, figure, size
from nsysan._model.events import Notice
from nsysan._results.comparison import Change, Comparison, Forecast, Run, Slowdown

_BEARING_ON_SPEED = (
    *UNRELIABLE_IDLE,
    *("no_steps", "steps_unsure", "too_few_steps", "shared_gpu", "warming_up"),
    *("profiler_overhead", "damaged_events", "partial_export", "driver_too_new"),
    "steps_without_calls",
)
_SAME_SPEED = 0.0005
_LISTED = 0.005  # of a step
_MOST = 5
_OTHER_WORK = 0.03


def compare_runs(
    sides: Sequence[tuple[str, list[RunSummary]]],
    limit: float | None = None,
    memory_limit: float | None = None,
) -> Comparison:
    sides, copies = _without_copies(sides)
    base, new = sides[0][1], sides[-1][1]
    runs = [
        _run(name, repeats, base, sides[at - 1][1] if at else None)
        for at, (name, repeats) in enumerate(sides)
    ]
    warnings: dict[tuple[str, str], Notice] = {}  # each kind once a side, not once a repeat
    for name, repeats in sides:
        for repeat in repeats:
            own = (w for w in repeat.diagnosis.warnings if w.id in _BEARING_ON_SPEED)
            warnings |= {(w.id, name): Notice(w.id, f"{name}: {w.message}") for w in own}
            warnings |= {(w.id, name): w for w in mismatches(name, base[0], repeat)}
    slowdown = find_slowdown(base, new)
    judged: list[tuple[Gate, str]] = [] if limit is None else [judge(slowdown, limit)]
    if judged and any(warning.id in UNRELIABLE_IDLE for warning in warnings.values()):
        judged = [("inconclusive", "Some of a run's events are missing. See the warnings.")]
    if memory_limit is not None:
        judged.append(judge_memory(runs[0], runs[-1], memory_limit))
    gate, reason = worst_of(judged)
    return Comparison(
        window=runs[0].window,
        warnings=[*copies, *warnings.values()],
        summary=_summary(runs[0], runs[-1], slowdown),
        runs=runs,
        changes=find_changes(base, new),
        slowdown=slowdown,
        max_slowdown=limit,
        gate=gate,
        gate_reason=reason,
        memory_growth=memory_growth(runs[0], runs[-1]),
        max_memory_growth=memory_limit,
    )


def _without_copies(
    sides: Sequence[tuple[str, list[RunSummary]]],
) -> tuple[list[tuple[str, list[RunSummary]]], list[Notice]]:
    """A copy of a file, or a link to it, would pass for a repeat with no spread at all."""
    kept, notices = [], []
    for name, repeats in sides:
        first: dict[object, RunSummary] = {}
        copies = [run for run in repeats if first.setdefault(run.fingerprint, run) is not run]
        if copies:
            files = ", ".join(run.diagnosis.trace.file for run in copies)
            message = f"{name}: not counted, being the same recording as another file: {files}."
            notices.append(Notice("duplicate_runs", message))
        kept.append((name, list(first.values())))
    return kept, notices


def _rate(repeats: list[RunSummary] | None) -> float | None:
    rates = [run.rate for run in repeats or () if run.rate]
    return geometric_mean(rates) if repeats and len(rates) == len(repeats) else None


def _run(
    name: str, repeats: list[RunSummary], base: list[RunSummary], previous: list[RunSummary] | None
) -> Run:
    first, rate = repeats[0], _rate(repeats)
    budget = per_step(repeats, budget_of) or {}
    copying = sum(run.memcpy_ns for run in repeats)
    peaks = [run.peak_bytes for run in repeats if run.peak_bytes]

    def over(other: float | None) -> float | None:
        return rate / other if rate and other else None

    return Run(
        file=name,
        repeats=[run.rate for run in repeats if run.rate],
        gpus=first.diagnosis.trace.gpus,
        window=first.diagnosis.window,
        step_count=first.diagnosis.trace.step_count,
        steps_per_s=rate,
        speedup=over(_rate(base)),
        speedup_over_previous=over(_rate(previous)),
        compute_ns=budget.get("compute"),
        communication_ns=budget.get("communication"),
        copy_ns=budget.get("copy"),
        idle_ns=budget.get("idle"),
        idle_share=fmean(run.device.idle_ns / max(run.device.total_ns, 1) for run in repeats),
        memcpy_hidden_share=sum(r.memcpy_hidden_ns for r in repeats) / copying if copying else None,
        causes=per_step(repeats, lambda run: run.device.causes),
        verdict=mode(run.diagnosis.verdict for run in repeats),
        predicted=forecast(previous[0], first) if previous else None,
        peak_memory_bytes=max(peaks) if len(peaks) == len(repeats) else None,
    )


def _summary(base: Run, new: Run, slowdown: Slowdown | None) -> str:
    if not (slowdown and base.steps_per_s and new.steps_per_s and new.speedup):
        return f"{(new if base.steps_per_s else base).file} has no steps, so its speed is unknown."
    change = f"{abs(new.speedup - 1):.1%} {'faster' if new.speedup >= 1 else 'slower'} than"
    if abs(new.speedup - 1) < _SAME_SPEED:
        return f"{new.file} and {base.file} both run at {figure(new.steps_per_s)} steps/s."
    if new.speedup >= 1.5:
        change = f"{new.speedup:.2f}× as fast as"
    noise = " Identical runs can differ that much." if slowdown.low <= 0 <= slowdown.high else ""
    return (
        f"{new.file} runs at {figure(new.steps_per_s)} steps/s, {change} {base.file} "
        f"at {figure(base.steps_per_s)}.{noise}"
    )


def budget_of(run: RunSummary) -> dict[str, int]:
    return run.device._parts()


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
    views: dict[Literal["budget", "cause"], Callable[[RunSummary], Mapping[str, int]]] = {
        "budget": budget_of,
        "cause": lambda run: run.device.causes,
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
        changes += _largest(found, step)
    kinds = (kind_tallies([(r.compute, r.steps or 1) for r in side]) for side in (base, new))
    kernels = (kernel_tallies([(r.kernels, r.steps or 1) for r in side]) for side in (base, new))
    changes += _largest(_explained("compute", *kinds), step)
    return changes + _largest(_explained("kernel", *kernels), step)


def _largest(changes: list[Change], step_ns: int) -> list[Change]:
    changes = sorted(changes, key=lambda change: -abs(change.after_ns - change.before_ns))
    return [c for c in changes[:_MOST] if abs(c.after_ns - c.before_ns) > _LISTED * step_ns]


def _explained(
    kind: Literal["compute", "kernel"], before: dict[str, Tally], after: dict[str, Tally]
) -> list[Change]:
    pairs = {name: (before.get(name, Tally()), after.get(name, Tally())) for name in before | after}
    return [
        Change(kind, name, old.ns, new.ns, old.launches, new.launches, explain(old, new))
        for name, (old, new) in pairs.items()
    ]


def mismatches(name: str, base: RunSummary, run: RunSummary) -> list[Notice]:
    notices = []
    gpus = [", ".join(g or "unnamed" for g in each.diagnosis.trace.gpus) for each in (run, base)]
    if gpus[0] != gpus[1]:
        notices.append(Notice("different_gpu", f"{name} ran on {gpus[0]}, the first on {gpus[1]}."))
    if run.diagnosis.trace.format != base.diagnosis.trace.format:
        message = f"{name} was recorded by another profiler than the first, with another overhead."
        notices.append(Notice("different_profiler", message))
    if other := _other_work(base, run):
        message = f"A step of {name} does other work than one of the first run: {'; '.join(other)}."
        notices.append(Notice("different_work", message))
    return notices


def forecast(before: RunSummary, after: RunSummary) -> Forecast | None:
    if not isinstance(before.forecaster, Forecaster) or not before.steps or not after.steps:
        return None
    fixes = fixes_seen(before, after)
    applied = before.forecaster.outcome(WhatIf(frozenset(fixes))).applied
    if not applied or (_other_work(before, after) and cuda_graph.FIX not in applied):
        return None
    listed = [fix.id for fix in dict.fromkeys(fixes) if fix in applied]
    return Forecast(listed, *before.forecaster.estimate(WhatIf(applied)))


def _other_work(base: RunSummary, run: RunSummary) -> list[str]:
    if not base.steps or not run.steps:
        return []
    measures = [
        ("compute", duration, run.device.compute_ns, base.device.compute_ns),
        ("launches", figure, run.launches, base.launches),
        ("uploads", size, _uploaded(run), _uploaded(base)),
    ]
    found = []
    for what, text, total, first_total in measures:
        own, first = total / run.steps, first_total / base.steps
        # A prefetcher may move one batch into the window, or out of it.
        slack = 1 / min(run.steps, base.steps) if what == "uploads" else 0
        if abs(own - first) > (_OTHER_WORK + slack) * max(own, first):
            found.append(f"{what} {text(own)} against {text(first)}")
    return found


def _uploaded(run: RunSummary) -> int:
    return sum(c.bytes or 0 for c in run.device.copies if c.direction == "host_to_device")
