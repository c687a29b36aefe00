"""Wording that the terminal and Markdown share."""

from __future__ import annotations

from statistics import median
from typing import TYPE_CHECKING

from nsysan._base.units import duration, figure, instant, percent, plural, size
from nsysan._model.thresholds import VERDICT_SHARE
from nsysan._results.advice import Advice
from nsysan._results.base import Budget, DeviceBudget, Result, Window
from nsysan._results.diagnosis import DeviceDiagnosis, Diagnosis, Finding, rate_range
from nsysan._results.measures import CopyGroup

if TYPE_CHECKING:
    from nsysan._results.comparison import Run
    from nsysan._results.ranks import Ranks

UNKNOWN = "–"


def title(result: Result) -> str:
    trace = result.trace
    names = [name or "unnamed GPU" for name in trace.gpus]
    gpus = [f"{names.count(n)} × {n}" if names.count(n) > 1 else n for n in dict.fromkeys(names)]
    parts = [trace.file, *gpus]
    if trace.step_count and trace.steps_per_s:
        pace = f"{figure(trace.steps_per_s)} steps/s ({duration(1e9 / trace.steps_per_s)} a step)"
        parts += [plural(trace.step_count, "step"), pace]
    if isinstance(result, Diagnosis) and result.samples_per_s:
        parts.append(f"{figure(result.samples_per_s)} samples/s")
    return " · ".join(parts)


def grouped(findings: list[Finding]) -> tuple[list[list[Finding]], str | None]:
    """Findings at one line go together. Those too small for a verdict make one sentence."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        key = finding.device, finding.locations[0] if finding.locations else finding.id
        groups.setdefault(key, []).append(finding)
    shown = [group for group in groups.values() if sum(f.share for f in group) >= VERDICT_SHARE]
    several = len({finding.device for finding in findings}) > 1
    small = [
        f"{heading([f], several)} ({', '.join([percent(f.share), *f.locations[:1]])})"
        for group in groups.values()
        if group not in shown
        for f in group
    ]
    return shown, f"Each under {VERDICT_SHARE:.0%}: {', '.join(small)}." if small else None


def heading(group: list[Finding], several: bool) -> str:
    where = f" on GPU {group[0].device}" if several else ""
    return " + ".join(finding.id for finding in group) + where


def told(group: list[Finding]) -> tuple[str, list[str], list[str], list[Advice]]:
    """The summary, evidence, locations and advice. A finding after the first adds only its news."""
    return (
        " ".join(finding.summary for finding in group),
        group[0].evidence,
        list(dict.fromkeys(location for f in group for location in f.locations)),
        list(
            dict.fromkeys(a for f in group for a in (f.advice if f is group[0] else f.advice[:1]))
        ),
    )


def window(of: Window) -> str:
    kind = {
        "steps": "the steps",
        "gpu": "first to last GPU operation",
        "range": "a part of the trace",
    }
    text = f"Window: {kind[of.kind]}, {instant(of.start_ns)} to {instant(of.end_ns)}"
    if of.steps_left_out:
        text += f"; start-up and {plural(of.steps_left_out, 'slow first step')} left out"
    return text


def budget_parts(budget: Budget) -> dict[str, int]:
    """Communication is listed only where there is some."""
    return {name: ns for name, ns in budget._parts().items() if ns or name != "communication"}


def per_step(device: DeviceBudget, ns: float) -> str:
    return duration(ns / (device.step_count or 1))


def direction(group: CopyGroup) -> str:
    return group.direction.replace("_to_", " → ")


def bandwidth(group: CopyGroup) -> str:
    if not (speed := group.bytes_per_s):
        return UNKNOWN
    return f"{figure(speed / 1e9)} GB/s" if speed >= 1e8 else f"{size(speed)}/s"


def hidden(hidden_ns: int, total_ns: int) -> str:
    return percent(hidden_ns / total_ns) if hidden_ns else "none"


def budget_notes(device: DeviceDiagnosis) -> dict[str, str]:
    """What most of the copy time and of the idle time is."""
    notes = {}
    if device.copies:
        copy = max(
            device.copies, key=lambda group: (group.total_ns - group.hidden_ns, group.total_ns)
        )
        amount = f"{size(copy.bytes / (device.step_count or 1))} " if copy.bytes else ""
        facts = [amount + direction(copy), copy.memory, bandwidth(copy)]
        facts = [fact for fact in facts if fact not in ("device", "unknown", UNKNOWN)]
        notes["copy"] = ", ".join([*facts, f"{hidden(copy.hidden_ns, copy.total_ns)} hidden"])
    if 2 * sum(group.total_ns - group.hidden_ns for group in device.copies) < device.copy_ns:
        notes["copy"] = "mostly memsets"
    shares = [(cause, ns / device.idle_ns) for cause, ns in device.causes.items()]
    notes["idle"] = ", ".join(f"{percent(s)} {cause}" for cause, s in shares[:2] if s >= 0.1)
    return notes


def estimate(expected: float, low: float, high: float) -> str:
    return f"about {figure(expected)} steps/s ({rate_range(low, high)})"


def run_table(runs: list[Run]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. Memory has a column only if some run's is known."""
    header = ["run", "steps/s", "vs previous", "vs first", "idle", "copy hidden"]
    rows, peaks = list(map(_run_row, runs)), [run.peak_memory_bytes for run in runs]
    for row, peak in zip(rows, peaks, strict=True) if any(peaks) else ():
        row.insert(-1, size(peak) if peak else UNKNOWN)
    return [*header, *["memory"] * any(peaks), "verdict"], rows


def _run_row(run: Run) -> list[str]:
    def times(ratio: float | None) -> str:
        return UNKNOWN if ratio is None else f"{ratio:.2f}×"

    return [
        run.file + (f" ({len(run.repeats)} runs)" if len(run.repeats) > 1 else ""),
        figure(run.steps_per_s) if run.steps_per_s else UNKNOWN,
        times(run.speedup_over_previous),
        times(run.speedup),
        percent(run.idle_share),
        UNKNOWN if run.memcpy_hidden_share is None else percent(run.memcpy_hidden_share),
        run.verdict,
    ]


def straggler_cost(job: Ranks) -> str:
    """Why that is less than all that the others wait."""
    assert job.straggler
    stepped = job.straggler.cost_per_step_ns is not None
    waits = {r.name: r.waiting_ns / (r.step_count or 1 if stepped else 1) for r in job.ranks}
    own, others = waits.pop(job.straggler.name), sorted(waits.values())
    cost = job.straggler.cost_per_step_ns or job.straggler.cost_ns
    span = " to ".join(dict.fromkeys(map(duration, (others[0], others[-1]))))
    who = "The others communicate or wait" if others[1:] else "The other communicates or waits"
    return (
        f"{who} {span}{' a step' * stepped}, and {job.straggler.name} itself {duration(own)}. "
        f"Only the difference, typically {duration(cost)}, is its own doing"
        f"{_made_of(job, cost) if stepped else ''}."
    )


def _made_of(job: Ranks, cost: int) -> str:
    """What the straggler spends that time on, where it is more than one thing."""
    assert job.straggler
    times = {
        r.name: [
            ns / (r.step_count or 1)
            for ns in (r.idle_ns + r.communication_ns - r.waiting_ns, r.compute_ns, r.copy_ns)
        ]
        for r in job.ranks
    }
    own = times.pop(job.straggler.name)
    usual = map(median, zip(*times.values(), strict=True))
    extra = zip(("idle", "computing", "copying"), own, usual, strict=True)
    said = [
        f"{duration(a - b)} more {what}" for what, a, b in extra if a - b > VERDICT_SHARE * cost
    ]
    return f": {' and '.join(said)}" if said[1:] else ""
