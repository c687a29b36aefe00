"""Whether a slowdown or a growth in memory is beyond its limit, and beyond noise."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Literal, TypeAlias

from nsysan._analysis.compare.summary import RunSummary
from nsysan._base.units import size
from nsysan._model.causes import Cause
from nsysan._results.comparison import Run, Slowdown

Gate: TypeAlias = Literal["pass", "fail", "inconclusive"]

# Half of the 95% interval of one run: for the GPU's own time, and for time that hangs on the host.
_GPU_NOISE = 0.005
_HOST_NOISE = 0.15
_FEWEST_REPEATS = 3
# Student's t at 97.5%, by degrees of freedom. A table, since SciPy would be needed for this alone.
_T = {1: 12.71, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 12: 2.179, 20: 2.086}


def find_slowdown(base: Sequence[RunSummary], new: Sequence[RunSummary]) -> Slowdown | None:
    logs = [[math.log(run.rate) for run in side if run.rate] for side in (base, new)]
    if [len(each) for each in logs] != [len(base), len(new)]:
        return None
    shift = fmean(logs[1]) - fmean(logs[0])
    measured = [len(each) >= _FEWEST_REPEATS for each in logs]
    if all(measured):
        half = _welch(logs)
    else:
        sides = zip((base, new), logs, strict=True)
        half = math.hypot(*(_half_interval(side, rates) for side, rates in sides))
    expected, low, high = (100 * (1 - math.exp(shift + d)) for d in (0, half, -half))
    return Slowdown(expected, low, high, all(measured))


def worst_of(judged: list[tuple[Gate, str]]) -> tuple[Gate | None, str | None]:
    order: list[Gate] = ["fail", "inconclusive", "pass"]
    judged = sorted(judged, key=lambda each: order.index(each[0]))
    return (judged[0][0], " ".join(reason for _, reason in judged)) if judged else (None, None)


def memory_growth(base: Run, new: Run) -> float | None:
    before, after = base.peak_memory_bytes, new.peak_memory_bytes
    return 100 * (after - before) / before if before and after else None


def judge_memory(base: Run, new: Run, limit: float) -> tuple[Gate, str]:
    if (growth := memory_growth(base, new)) is None:
        unknown = " and ".join(run.file for run in (base, new) if not run.peak_memory_bytes)
        return "inconclusive", (
            f"The peak memory of {unknown} is unknown. `nsysan profile` records it for PyTorch."
        )
    before, after = (size(run.peak_memory_bytes or 0) for run in (base, new))
    said = f"Peak memory goes from {before} to {after} ({growth:+z.1f}%)"
    if growth <= limit:
        return "pass", f"{said}, within the limit of {limit:g}%."
    return "fail", f"{said}, beyond the limit of {limit:g}%."


def judge(slowdown: Slowdown | None, limit: float) -> tuple[Gate, str]:
    if slowdown is None:
        return "inconclusive", "A run has no steps, so its speed is unknown. Try --step-name."
    interval = f"{slowdown.low:z.1f}% to {slowdown.high:z.1f}%"
    said = f"The slowdown is {slowdown.expected:z.1f}% ({interval})"
    if slowdown.high <= limit:
        return "pass", f"{said}, within the limit of {limit:g}%."
    if slowdown.low > limit:
        return "fail", f"{said}, beyond the limit of {limit:g}%."
    repeats = "more repeats" if slowdown.measured_spread else "repeats"
    return "inconclusive", (
        f"{said}, so identical runs could differ by this much around the limit of {limit:g}%. "
        f"Record {repeats} of both with `nsysan profile --repeat N`, and compare the folders."
    )


def _welch(logs: list[list[float]]) -> float:
    errors = [variance(each) / len(each) for each in logs]
    if not sum(errors):
        return 0.0
    freedom = sum(errors) ** 2 / sum(e**2 / (len(s) - 1) for e, s in zip(errors, logs, strict=True))
    return student_t(freedom) * math.sqrt(sum(errors))


def _half_interval(runs: Sequence[RunSummary], logs: list[float]) -> float:
    if len(runs) >= _FEWEST_REPEATS:
        return student_t(len(runs) - 1) * math.sqrt(variance(logs) / len(runs))
    guess = fmean(map(_noise, runs)) / math.sqrt(len(runs))
    return max(guess, max(logs) - min(logs))


def _noise(run: RunSummary) -> float:
    """The steps of one run do not show how far runs differ, but its share of host time does."""
    device = run.device
    pageable = sum(c.total_ns - c.hidden_ns for c in device.copies if c.memory == "pageable")
    idle = device.idle_ns - device.causes.get(Cause.DEVICE_GAP.id, 0)
    on_host = min(1.0, (idle + pageable + device.communication_ns) / max(device.total_ns, 1))
    return math.hypot(_GPU_NOISE + _HOST_NOISE * on_host, 2 * run.step_error)


def student_t(freedom: float) -> float:
    return _T[max(each for each in _T if each <= max(freedom + 1e-9, 1))]
