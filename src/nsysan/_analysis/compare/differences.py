"""Ways in which two runs are not like for like, and the fixes that lie between them."""

from nsysan._analysis.compare.summary import RunSummary
from nsysan._analysis.findings.launch_bound import CUDA_GRAPH
from nsysan._analysis.findings.registry import FIXES
from nsysan._analysis.findings.unoverlapped_copy import COPY_STREAM
from nsysan._analysis.replay.forecaster import Forecaster, WhatIf
from nsysan._base.units import duration, figure, size
from nsysan._model.events import Notice
from nsysan._model.thresholds import VERDICT_SHARE
from nsysan._results.comparison import Forecast

_OTHER_WORK = 0.03
_GONE = 0.25  # of a finding's cost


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
    left = {finding.id: finding.cost_ns / after.steps for finding in after.diagnosis.findings}
    fixes = [
        FIXES[finding.fixes[0]]
        for finding in before.diagnosis.findings
        if finding.share >= VERDICT_SHARE
        and finding.fixes
        and left.get(finding.id, 0) < _GONE * finding.cost_ns / before.steps
    ]
    hidden = [run.memcpy_hidden_ns > 0.5 * run.memcpy_ns for run in (before, after)]
    if fixes and hidden == [False, True]:
        fixes.append(COPY_STREAM)
    applied = before.forecaster.outcome(WhatIf(frozenset(fixes))).applied
    if not applied or (_other_work(before, after) and CUDA_GRAPH not in applied):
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
