"""Choose fixes in the order that pays best."""

from itertools import combinations

from nsysan._analysis.findings.registry import FIXES
from nsysan._analysis.replay.fix import Fix
from nsysan._analysis.replay.forecaster import Forecaster, WhatIf
from nsysan._model.thresholds import WORTHWHILE
from nsysan._results.diagnosis import Finding, PlanStep

_AS_GOOD = 0.95  # an easier fix wins if it reaches this much of the best one's speed


def make_plan(forecaster: Forecaster, findings: list[Finding]) -> list[PlanStep]:
    changes = [WhatIf()]
    chosen: list[Fix] = []
    while fixes := _next_fixes(forecaster, changes[-1]):
        for fix in fixes:
            chosen.append(fix)
            changes.append(changes[-1].plus([fix]))
    setup = forecaster.setup
    known = {each.fix: each for finding in reversed(findings) for each in finding.advice}
    return [
        PlanStep(
            fix.id,
            fix.propose(setup).title,
            *forecaster.estimate(change),
            bottleneck=forecaster.outcome(change).bottleneck,
            advice=known.get(fix.id) or fix.advice(setup),
        )
        for fix, change in zip(chosen, changes[1:], strict=True)
    ]


def _next_fixes(forecaster: Forecaster, done: WhatIf) -> tuple[Fix, ...]:
    """The best single fix; or, where two limits hide each other, the best two."""
    now = forecaster.outcome(done).rate
    open_fixes = [
        fix
        for fix in FIXES.values()
        if fix not in done.fixes and fix in forecaster.outcome(done.plus([fix])).applied
    ]
    for count in (1, 2):
        rates = {
            fixes: forecaster.outcome(done.plus(fixes)).rate
            for fixes in combinations(open_fixes, count)
            if not any(fix.after in open_fixes and fix.after not in fixes for fix in fixes)
        }
        paying = {fixes: rate for fixes, rate in rates.items() if rate >= WORTHWHILE**count * now}
        if paying:
            best = max(paying.values())
            enough = max(_AS_GOOD * best, now + 0.75 * (best - now))
            return next(fixes for fixes, rate in paying.items() if rate >= enough)
    return ()
