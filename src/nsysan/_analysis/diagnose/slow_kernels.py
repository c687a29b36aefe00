"""Traps that cost the kernels' own time. They are opportunities, whose gain is not predicted."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.diagnose.wording import Scale
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.traps.trap import KERNELS, Trap
from nsysan._base.intervals import Intervals, intersect, subtract
from nsysan._base.units import percent
from nsysan._model.events import OpKind
from nsysan._model.kernel_names import short_kernel_name
from nsysan._results.advice import Advice, Estimate, Opportunity

_OF_COMPUTE, _OF_WINDOW = 0.1, 0.05


def with_slow_kernels(opportunities: list[Opportunity], found: Findings) -> list[Opportunity]:
    """A trap that is a way of making an open opportunity gives that one its words."""
    scope, device = found.scope, found.scope.main_device
    start, end = scope.span(device)
    compute, by_id = (
        scope.activity[device].compute.clip(start, end),
        {o.id: o for o in opportunities},
    )
    told: list[Intervals] = []
    for sighting in sorted(found.ledgers[device].sightings, key=lambda each: each.trap.general):
        if KERNELS not in (trap := sighting.trap).findings:
            continue
        time = intersect(sighting.during, compute)
        for earlier in told:
            time = subtract(time, earlier)
        if time.total <= _OF_COMPUTE * compute.total:
            continue
        own = _opportunity(scope, trap, time, compute.total)
        if same := by_id.get(trap.fix or ""):
            advice = replace(own.advice, fix=same.advice.fix)
            by_id[same.id] = replace(same, title=own.title, subject=own.subject, advice=advice)
        elif time.total > _OF_WINDOW * (end - start):
            by_id[own.id] = own
        told.append(time)
    return list(by_id.values())


def _opportunity(scope: Scope, trap: Trap, time: Intervals, compute_ns: int) -> Opportunity:
    events, device = scope.events, scope.main_device
    ops, steps = events.ops[scope.activity[device].rows], scope.step_count(device)
    ops = ops[(ops.kind <= OpKind.GRAPH) & time.contains(ops.start)]
    by_name: Counter[str] = Counter()
    totals = np.bincount(ops.name, ops.end - ops.start)
    for name in np.flatnonzero(totals).tolist():
        by_name[short_kernel_name(events.strings[name])] += int(totals[name])
    share, each = time.total / compute_ns, " a step" * bool(steps)
    lines = [
        f"{Scale(steps).time(time.total)}: {percent(share)} of compute, "
        f"{len(ops) / (steps or 1):,.0f} launches{each}.",
        *(f"{Scale(steps).time(ns)} in {name}." for name, ns in by_name.most_common(3)),
    ]
    searches = trap.findings != (KERNELS,)
    return Opportunity(
        trap.id,
        trap.title,
        events.devices[device].id,
        cost_ns=time.total,
        cost_per_step_ns=time.total // steps if steps else None,
        share=share,
        subject="the trial runs of a search" if searches else trap.what,
        evidence=[f"{trap.what}." if searches else f"It is {trap.what}.", *lines],
        changes_numerics=bool(trap.numerics),
        numerics=trap.numerics,
        advice=Advice(None, trap.detail, None),
        after=[],
        compute_speedup=Estimate(None, None, 1 / (1 - share) if share < 0.99 else None),
        steps_per_s=Estimate(None, None, None),
        gain=None,
        bottleneck=None,
    )
