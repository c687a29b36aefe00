"""Choose fixes in the order that pays best. Each row holds with those above it, as printed."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise, permutations

from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.fixes.registry import PREDICTED
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.edits import Modelled
from nsysan._analysis.replay.forecaster import Forecaster, WhatIf
from nsysan._base.units import plural
from nsysan._model.thresholds import LOSING, WORTHWHILE
from nsysan._results.diagnosis import Finding, PlanStep

_AS_GOOD = 0.95  # an easier fix wins if it reaches this much of the best one's speed


def make_plan(
    forecaster: Forecaster, found: Findings, ceiling: float
) -> tuple[list[PlanStep], float, WhatIf]:
    """Also the `ceiling` on steps/s, which rises if a fix shortens kernels, and all the changes."""
    done, remedies = as_printed(forecaster.setup), found.remedies
    rows: list[PlanStep] = []
    while fixes := _next_fixes(forecaster, done, remedies, [] if rows else found.listed[0].fixes):
        for fix in fixes:
            done, remedy = done.plus([fix]), remedies[fix]
            if remedy.background_ns:
                done = replace(done, background_ns=remedy.background_ns / forecaster.recorded_steps)
            if fix.shortens_kernels:
                before, after = map(forecaster.outcome, (done.minus(fix), done))
                ceiling *= before.kernel_ns / after.kernel_ns
            rates = (min(rate, ceiling) for rate in forecaster.estimate(done))
            bottleneck, assumes = forecaster.outcome(done).bottleneck, remedy.assumes
            loads = any(each.adds_workers for each in done.fixes)
            if loads and done.workers and bottleneck == Owner.INPUT_PIPELINE.id:
                assumes = f"you keep to {plural(done.workers, 'worker')}, which set the pace"
            expected, low, high = rates
            rows.append(
                PlanStep(
                    fix.id, remedy.title, expected, low, high, bottleneck, remedy.advice, assumes
                )
            )
    return rows, ceiling, done


def as_printed(setup: JobSetup) -> WhatIf:
    """With the number of workers that the advice gives."""
    return WhatIf(workers=None if setup.restarts_workers else setup.workers_to_use)


def in_plan_order(finding: Finding, plan: list[PlanStep]) -> Finding:
    order = [row.fix for row in plan]

    def place(fix: str | None) -> int:
        return order.index(fix) if fix in order else len(order)

    advice = sorted(finding.advice, key=lambda each: place(each.fix))
    return replace(finding, advice=advice, fixes=sorted(finding.fixes, key=place))


def _next_fixes(
    forecaster: Forecaster, done: WhatIf, remedies: Mapping[Modelled, Remedy], first: list[str]
) -> tuple[Modelled, ...]:
    """The best fix of `first`, or of all; else two whose limits hide each other, or one with those
    it needs."""
    now = forecaster.outcome(done).rate
    open_fixes = [
        fix
        for fix in PREDICTED.values()
        if fix in remedies
        and fix not in done.fixes
        and fix in forecaster.outcome(done.plus([fix])).applied
    ]

    def missing(fix: Modelled) -> tuple[Modelled, ...]:
        return tuple(each for each in remedies[fix].needs if each in open_fixes)

    ready = [fix for fix in open_fixes if not missing(fix)]
    enabled = [(*missing(fix), fix) for fix in open_fixes if missing(fix)]
    singles: list[tuple[Modelled, ...]] = [(fix,) for fix in ready]

    def pays(fixes: tuple[Modelled, ...]) -> bool:
        """Together they gain enough, and no row loses against the one above."""
        rates = [forecaster.outcome(done.plus(fixes[:n])).rate for n in range(len(fixes) + 1)]
        rising = all(after >= LOSING * before for before, after in pairwise(rates))
        return rising and rates[-1] >= WORTHWHILE ** len(fixes) * now

    preferred = [each for each in singles if each[0].id in first]
    for choices in (preferred, singles, [*permutations(ready, 2), *enabled]):
        paying = {each: forecaster.outcome(done.plus(each)).rate for each in filter(pays, choices)}
        if paying:
            best = max(paying.values())
            enough = max(_AS_GOOD * best, now + 0.75 * (best - now))
            return next(fixes for fixes, rate in paying.items() if rate >= enough)
    return ()
