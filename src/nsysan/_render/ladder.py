"""Speeds one under another, each with the gain of its own change."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from nsysan._base.units import figure, plural, size
from nsysan._model.thresholds import WORTHWHILE
from nsysan._render import kernel_phrases, phrases
from nsysan._results.advice import Advice, Opportunity
from nsysan._results.diagnosis import Diagnosis, rate_range
from nsysan._results.tuning import Tuning

_AS_A_FACTOR = 1.5
_OFF_THE_SCALE = 2


class Row(NamedTuple):
    title: str
    look: Literal["measured", "predicted", "limit", "dropped"]
    rate: float | None = None
    gain: float | None = None  # over the row that it builds on
    predicted: tuple[float, float] | None = None
    note: str = ""
    instead: str = ""  # of a bar
    opens: str | None = None  # the id of the fix, for its description below
    advice: Advice | None = None  # where it answers a finding that this run does not have yet

    @property
    def outcome(self) -> str:
        if self.rate and self.predicted:
            return phrases.estimate(self.rate, *self.predicted)
        return self.instead or f"{figure(self.rate or 0)} steps/s"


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
    """From the speed now to the limit. The terminal, Markdown and the page only lay this out."""
    if not (rate := diagnosis.trace.steps_per_s):
        return
    yield Row("Now, measured under the profiler", "measured", rate)
    if unprofiled := diagnosis.unprofiled_steps_per_s:
        yield Row("Now, measured without it", "measured", unprofiled)
        rate = max(rate, unprofiled)
    told = [a for group in phrases.grouped(diagnosis.findings)[0] for a in phrases.told(group)[3]]
    for step in diagnosis.plan:
        gain, rate, span = step.steps_per_s / rate, step.steps_per_s, (step.low, step.high)
        note = f"if {step.assumes}" if step.assumes else ""
        row = Row(step.title, "predicted", rate, gain, span, note, opens=step.fix)
        yield row if step.advice in told else row._replace(advice=step.advice)
    if ceiling := diagnosis.ceiling_steps_per_s:
        yield Row("If only these kernels took time", "limit", ceiling)


def of_opportunities(found: list[Opportunity]) -> Iterator[Row]:
    for each in found:
        speed, held = each.steps_per_s, each.bottleneck not in (None, "compute")
        span = (speed.low, speed.high) if speed.low and speed.high else None
        note = f"then {each.bottleneck}" * held
        if each.gain and each.gain < 1 / WORTHWHILE:
            note = f"a loss: {each.bottleneck}" if held else "a loss by itself"
        instead = "" if span else f"kernels {kernel_phrases.gain(each)} as fast"
        yield Row(each.title, "predicted", speed.expected, each.gain, span, note, instead, each.id)


def of_savings(diagnosis: Diagnosis) -> Iterator[Row]:
    """From the speed now. With a larger batch, a step stands for as many samples as today's."""
    rate = low = high = max(diagnosis.trace.steps_per_s or 0, diagnosis.unprofiled_steps_per_s or 0)
    for each in diagnosis.work.savings:
        gain, note = each.gain.expected or 1, "changes the recipe" * bool(each.recipe)
        rate *= gain
        low, high = low * (each.gain.low or gain), high * (each.gain.high or gain)
        yield Row(each.title, "predicted", rate, gain, (low, high), note, opens=each.id)


def of_tuning(result: Tuning) -> Iterator[Row]:
    for rung in result.rungs:
        spread = f", {rate_range(rung.low, rung.high)}" if rung.low and rung.high else ""
        facts = [plural(rung.runs, "run") + spread * (rung.runs > 1)] * bool(rung.runs)
        facts += [f"peak memory {size(rung.peak_memory_bytes)}"] if rung.peak_memory_bytes else []
        yield Row(
            f"+ {rung.title}" if rung.fixes else rung.title,
            "measured" if rung.kept else "dropped",
            rung.steps_per_s,
            rung.gain,
            (rung.predicted, rung.predicted) if rung.predicted else None,
            " · ".join(facts),
            "" if rung.steps_per_s else "no valid run",
        )
