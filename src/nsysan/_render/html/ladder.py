"""Speeds one under another, each with the gain of its own change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nsysan._base.units import plural
from nsysan._model.thresholds import WORTHWHILE
from nsysan._render import kernel_phrases
from nsysan._render.html import words
from nsysan._results.diagnosis import Diagnosis, rate_range
from nsysan._results.tuning import Tuning

_AS_A_FACTOR = 1.5
_OFF_THE_SCALE = 2


@dataclass(frozen=True)
class Row:
    title: str
    look: Literal["measured", "predicted", "limit", "dropped", "heading"]
    rate: float | None = None
    gain: float | None = None  # over the row that it builds on
    predicted: tuple[float, float] | None = None
    note: str = ""
    instead: str = ""  # of a bar
    opens: str | None = None  # the id of the fix, for its description below


def longest(rows: list[Row]) -> float:
    """A limit far beyond the rest runs off the scale, rather than flatten them."""
    others = (row for row in rows if row.look != "limit")
    reached = max((max(row.rate or 0, *row.predicted or (0, 0)) for row in others), default=0)
    limits = [min(row.rate or 0, _OFF_THE_SCALE * reached) for row in rows]
    return max(reached, *limits) or 1


def gain_text(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= _AS_A_FACTOR else f"{ratio - 1:+.1%}".replace("-", "−")


def gain_look(ratio: float) -> str:
    return "gain" if ratio >= WORTHWHILE else "loss" if ratio <= 1 / WORTHWHILE else "muted"


def of_plan(diagnosis: Diagnosis) -> Iterator[Row]:
    """The plan, and after it the opportunities."""
    if rate := diagnosis.trace.steps_per_s:
        yield Row("Now, measured under the profiler", "measured", rate)
        if unprofiled := diagnosis.unprofiled_steps_per_s:
            yield Row("Now, measured without it", "measured", unprofiled)
            rate = max(rate, unprofiled)
        for step in diagnosis.plan:
            note = f"if {step.assumes}" if step.assumes else ""
            gain, rate = step.steps_per_s / rate, step.steps_per_s
            yield Row(
                step.title, "predicted", rate, gain, (step.low, step.high), note, "", step.fix
            )
        if ceiling := diagnosis.ceiling_steps_per_s:
            yield Row("If only these kernels took time", "limit", ceiling)
    found = kernel_phrases.beyond_plan(diagnosis)
    if not found or kernel_phrases.in_vain(found):
        return
    yield Row("Faster kernels", "heading", note=kernel_phrases.basis(found))
    for each in found:
        speed = each.steps_per_s
        span = (speed.low, speed.high) if speed.low and speed.high else None
        held = each.bottleneck not in (None, "compute")
        note = f"bottleneck then: {words.verdict(each.bottleneck or '')}" * held
        instead = "" if span else kernel_phrases.outcome(each)
        yield Row(each.title, "predicted", speed.expected, each.gain, span, note, instead, each.id)


def of_tuning(result: Tuning) -> Iterator[Row]:
    for rung in result.rungs:
        spread = f", {rate_range(rung.low, rung.high)}" if rung.low and rung.high else ""
        yield Row(
            f"+ {rung.title}" if rung.fixes else rung.title,
            "measured" if rung.kept else "dropped",
            rung.steps_per_s,
            rung.gain,
            (rung.predicted, rung.predicted) if rung.predicted else None,
            plural(rung.runs, "run") + spread * (rung.runs > 1) if rung.runs else "",
            "" if rung.steps_per_s else "no valid run",
        )
