"""Whether a trial is faster beyond the noise, and whether it did the same work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import eq
from statistics import fmean

from nsysan._analysis.compare.gate import student_t
from nsysan._base.units import percent
from nsysan._capture.hook.messages import Report

#: A smaller gain is not worth an edit, however certain.
LEAST_GAIN = 1.03
#: A smaller one is not worth another run.
PROMISING = 1.02
_PLAIN, _VAST = 1.3, 2.2  # over the fastest of several runs; over a single one
_LEAST_NOISE = 0.01  # of one run: two or three can agree by chance
_EXACT, _UNSTEADY, _NUMERIC = 0.001, 0.01, 0.05
_SPREADS, _MOST_SPREAD = 4, 0.02


@dataclass(frozen=True)
class Gain:
    """A ratio of speeds, with the lower end of its 95% interval."""

    expected: float
    low: float
    noise: float  # of one run

    @property
    def is_clear(self) -> bool:
        return self.low > 1 and self.expected >= LEAST_GAIN

    def describe(self, runs: int) -> str:
        change = f"{self.expected - 1:+.1%}"
        if self.is_clear:
            return f"{change}, beyond the noise of {runs} runs in turn."
        if self.expected < PROMISING:
            return f"No gain: {change}."
        if self.low > 1:
            return f"{change} is under the {LEAST_GAIN - 1:.0%} that is worth an edit."
        return f"{change} is within the noise of {runs} runs in turn."


def find_gain(old: Sequence[float], new: Sequence[float], *, warm: bool = False) -> Gain:
    """Student's t on the logarithms. `warm`: the first old run found its files cached."""
    sides = [[math.log(rate) for rate in side] for side in (old, new)]
    shift, freedom = fmean(sides[1]) - fmean(sides[0]), len(old) + len(new) - 2
    least, repeated = min(new) / max(old), len(old) > 1
    if (repeated and least >= _PLAIN) or (warm and least >= _VAST):
        return Gain(math.exp(shift), least, 0.0)
    if not freedom:
        return Gain(math.exp(shift), 0.0, 0.0)
    squares = sum((each - fmean(side)) ** 2 for side in sides for each in side)
    noise = max(math.sqrt(squares / freedom), _LEAST_NOISE)
    half = student_t(freedom) * noise * math.sqrt(1 / len(old) + 1 / len(new))
    return Gain(math.exp(shift), math.exp(shift - half), noise)


class WorkCheck:
    """Holds a trial's first batches and losses against those of the untouched runs."""

    def __init__(self, untouched: Sequence[Report]) -> None:
        self._reference = untouched[0]
        pairs = list(combinations(untouched, 2))
        self._spread = max((_apart(a, b) for a, b in pairs), default=0.0)
        self._what = "outputs" if untouched[0].outputs else "losses"
        self._has_batches = bool(untouched[0].batches) and all(
            a.batches == b.batches for a, b in pairs
        )

    @property
    def losses_repeat(self) -> bool:
        """Else a tolerance that they pass would pass anything, so they are not compared."""
        return self._spread <= _MOST_SPREAD

    @property
    def is_repeatable(self) -> bool:
        return (self._has_batches or not self._reference.batches) and self.losses_repeat

    def tolerance(self, *, numerics: bool) -> float:
        """A GPU adds in no fixed order, so that even untouched runs may lie apart."""
        least = _NUMERIC if numerics else _UNSTEADY if self._spread else _EXACT
        return max(least, _SPREADS * min(self._spread, _MOST_SPREAD))

    def fault(self, run: Report, *, numerics: bool) -> str | None:
        reference = self._reference
        if reference.finite and not run.finite:
            return "Its loss is NaN or infinite."
        # A prefetcher may have taken one batch more.
        if self._has_batches and not all(map(eq, run.batches, reference.batches)):
            return "Its batches differ from the untouched job's, so it would change the data."
        if len(run.losses) != len(reference.losses):
            return "It makes another number of backward passes than the untouched job."
        shared = run.outputs.keys() & reference.outputs.keys()
        if self.losses_repeat and 2 * len(shared) < len(reference.outputs):
            return "Its model gets other inputs than the untouched job's, or gives other tokens."
        distance, allowed = _apart(reference, run), self.tolerance(numerics=numerics)
        if distance > allowed and (numerics or self.losses_repeat):
            return (
                f"Its {self._what} are {percent(distance)} off the untouched job's, "
                f"where {percent(allowed)} is allowed."
            )
        return None

    def describe(self, *, numerics: bool) -> str:
        reference, parts = self._reference, []
        if self._has_batches:
            parts.append(f"its first {len(reference.batches)} batches were the untouched job's")
        if (results := reference.losses or reference.outputs) and self.losses_repeat:
            exact, loose = (percent(self.tolerance(numerics=each)) for each in (False, True))
            parts.append(
                f"its first {len(results)} {self._what} were within "
                f"{exact} of the untouched job's" + f" ({loose} once numerics change)" * numerics
            )
        if not parts:
            return "The work was not checked: the job has neither losses nor batches that repeat."
        return f"With one seed, a trial counted only if {', and '.join(parts)}."


def _apart(first: Report, second: Report) -> float:
    """In their losses, or else in their outputs for the same inputs."""
    if not first.outputs:
        return distance_of(first.losses, second.losses)
    pairs = [
        (first.outputs[key], second.outputs[key]) for key in first.outputs.keys() & second.outputs
    ]
    alike = all(
        len(a) == len(b) and [*map(math.isnan, a)] == [*map(math.isnan, b)] for a, b in pairs
    )
    return fmean(distance_of(a, b) for a, b in pairs) if pairs and alike else 1.0


def distance_of(first: Sequence[float], second: Sequence[float]) -> float:
    """The mean difference, as a share of the mean size."""
    pairs = [(a, b) for a, b in zip(first, second, strict=False) if math.isfinite(a + b)]
    size = sum(max(abs(a), abs(b)) for a, b in pairs)
    return sum(abs(a - b) for a, b in pairs) / size if size else 0.0
