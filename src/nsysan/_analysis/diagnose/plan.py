"""Choose fixes in the order that pays best."""

from dataclasses import replace
from itertools import combinations

from nsysan._analysis.diagnose.predict import FIXES
from nsysan._analysis.findings.advice import general
from nsysan._analysis.replay.forecaster import Forecaster, WhatIf
from nsysan._analysis.replay.scenarios import SCENARIOS, USUAL
from nsysan._results.diagnosis import Finding, PlanStep

WORTHWHILE = 1.02
_AS_GOOD = 0.95  # an easier fix wins if it reaches this much of the best one's speed
_TITLES = {
    "loader_workers": "Load in worker processes",
    "pinned_async_copy": "Pin the batch and copy without blocking",
    "keep_allocator_cache": "Keep the allocator's cache",
    "remove_sync": "Remove the sync",
    "copy_stream": "Copy on its own stream",
    "async_d2h_copy": "Copy to the host in the background",
    "remove_blocking_io": "Take the file I/O out of the loop",
    "remove_host_work": "Take the host's work out of the loop",
    "cuda_graph": "Replay the step as a CUDA graph",
}


def make_plan(forecaster: Forecaster, findings: list[Finding]) -> list[PlanStep]:
    changes = [WhatIf()]
    chosen: list[str] = []
    while fixes := _next_fixes(forecaster, changes[-1]):
        for fix in fixes:
            chosen.append(fix)
            changes.append(changes[-1].plus([fix]))
    # Enough workers for the end of the plan, so that they need not be raised again.
    workers = forecaster.supply.enough_workers(
        SCENARIOS[USUAL], forecaster.outcome(changes[-1]).step_ns
    )
    setup = replace(forecaster.setup, workers_needed=workers)
    known = {each.fix: each for finding in reversed(findings) for each in finding.advice}
    if needed := forecaster.setup.workers_to_use:
        workers = needed if "loader_workers" in known else workers
    titles = dict(_TITLES)
    if (loading := known.get("loader_workers")) and "num_workers" not in (loading.code or ""):
        titles["loader_workers"] = loading.text.rstrip(".")
    elif workers:
        titles["loader_workers"] = f"Load with {workers} workers"
    return [
        PlanStep(
            fix,
            titles[fix],
            *forecaster.estimate(change),
            bottleneck=forecaster.outcome(change).bottleneck,
            advice=known.get(fix) or general(fix, setup),
        )
        for fix, change in zip(chosen, changes[1:], strict=True)
    ]


def _next_fixes(forecaster: Forecaster, done: WhatIf) -> tuple[str, ...]:
    """The best single fix; or, where two limits hide each other, the best two."""
    now = forecaster.outcome(done).rate
    open_fixes = [
        fix
        for fix in FIXES
        if fix not in done.fixes and fix in forecaster.outcome(done.plus([fix])).applied
    ]
    for count in (1, 2):
        rates = {
            fixes: forecaster.outcome(done.plus(fixes)).rate
            for fixes in combinations(open_fixes, count)
            # A pageable copy holds the host on any stream, so pinning comes first.
            if not ("copy_stream" in fixes and "pinned_async_copy" in set(open_fixes) - set(fixes))
        }
        paying = {fixes: rate for fixes, rate in rates.items() if rate >= WORTHWHILE**count * now}
        if paying:
            best = max(paying.values())
            enough = max(_AS_GOOD * best, now + 0.75 * (best - now))
            return next(fixes for fixes, rate in paying.items() if rate >= enough)
    return ()
