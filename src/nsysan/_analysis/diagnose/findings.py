"""The findings of one device."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.loader import find_loader
from nsysan._analysis.diagnose import wording
from nsysan._analysis.diagnose.wording import find_rhythm
from nsysan._analysis.findings.advice import JobSetup, advise
from nsysan._analysis.ledger.evidence import gather
from nsysan._analysis.ledger.ledger import Ledger, make_ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.overlap import copies_in_window
from nsysan._analysis.measure.scope import Scope
from nsysan._base.units import duration, instant, percent
from nsysan._model.events import Direction, Memory, OpKind
from nsysan._results.diagnosis import Finding, Span

LISTED_SHARE = 0.01


@dataclass(frozen=True)
class Findings:
    attribution: Attribution
    ledgers: dict[int, Ledger]
    setups: dict[int, JobSetup]
    findings: list[Finding]  # the costliest first


def find_findings(attribution: Attribution) -> Findings:
    devices = attribution.scope.devices
    ledgers = {device: make_ledger(attribution, device) for device in devices}
    setups = {device: find_setup(attribution, device, ledgers[device]) for device in devices}
    findings = [
        finding
        for device in devices
        for finding in device_findings(attribution, device, ledgers[device], setups[device])
    ]
    return Findings(attribution, ledgers, setups, sorted(findings, key=lambda f: -f.cost_ns))


def find_setup(attribution: Attribution, device: int, ledger: Ledger) -> JobSetup:
    scope, events = attribution.scope, attribution.events
    steps = scope.steps_on(device)
    launchers = scope.launchers_on(device)
    launcher = steps.launcher if steps else max(launchers, key=lambda each: each.op_count)
    loader, needed = find_loader(attribution, launcher), None
    if loader and steps and (compute := scope.activity[device].budget(*steps.span).compute_ns):
        loading = loader.busy.clip(int(steps.host_edges[0]), int(steps.host_edges[-1])).total
        # Batches need come no faster than their kernels can be launched.
        target = compute + ledger.cost(Owner.LAUNCH_BOUND) * bool(scope.step_count(device))
        needed = loader.workers_needed(loading, steps.span[1] - steps.span[0], target)
    copies = copies_in_window(scope, device)
    uploads = copies[copies.direction == Direction.HOST_TO_DEVICE]
    graph_launch = events.names_where(lambda name: "GraphLaunch" in name)
    return JobSetup(
        loader,
        needed,
        cores=events.capture.cpu_cores,
        uses_graphs=bool(graph_launch.any() or (events.ops.kind == OpKind.GRAPH).any()),
        uploads_pinned=bool(len(uploads) and (uploads.memory == Memory.PINNED).all()),
    )


def device_findings(
    attribution: Attribution, device: int, ledger: Ledger, setup: JobSetup
) -> list[Finding]:
    start, end = attribution.scope.span(device)
    least = max(1, LISTED_SHARE * (end - start))
    owners = [owner for owner in Owner if owner < Owner.INHERENT and ledger.cost(owner) >= least]
    # A capture opens on an empty queue. Filling it once is not being launch-bound.
    launching = ledger.by_step[Owner.LAUNCH_BOUND]
    if Owner.LAUNCH_BOUND in owners and len(launching) > 2 and launching[1:].sum() < least:
        owners.remove(Owner.LAUNCH_BOUND)
    return [_finding(attribution, device, ledger, setup, owner) for owner in owners]


def _finding(
    attribution: Attribution, device: int, ledger: Ledger, setup: JobSetup, owner: Owner
) -> Finding:
    scope = attribution.scope
    start, end = scope.span(device)
    cost, scale = ledger.cost(owner), wording.Scale(scope.step_count(device))
    evidence = gather(attribution, ledger, owner)
    rhythm = find_rhythm(ledger.by_step[owner])
    worst_step = _worst_step(scope, device, ledger, owner)
    look_at = Span(*ledger.worst[owner][1:])
    lines = wording.evidence_lines(owner, evidence, scale)
    worst = (
        f'Worst step: "{worst_step}", {duration(ledger.by_step[owner].max())}. '
        if worst_step
        else ""
    )
    lines.append(f"{worst}Longest stall at {instant(look_at.start_ns)}")
    cost_text = (
        scale.time(cost) if scale.steps else f"{duration(cost)} ({percent(cost / (end - start))})"
    )
    advice = advise(owner, evidence, setup)
    sites = list(evidence.sites)
    if owner == Owner.BLOCKING_H2D_COPY and setup.loader and (site := setup.loader.site):
        sites += [site] if site.pin_memory is False else []
    return Finding(
        id=owner.id,
        device=scope.events.devices[device].id,
        cost_ns=cost,
        cost_per_step_ns=cost // scale.steps if scale.steps else None,
        share=cost / (end - start),
        summary=wording.summary(owner, cost_text, evidence, setup, rhythm),
        evidence=lines,
        locations=list(dict.fromkeys(site.location for site in sites)),
        fixes=[each.fix for each in advice if each.fix],
        advice=advice,
        inferred=evidence.inferred,
        period_steps=rhythm.period if rhythm else None,
        worst_step=worst_step,
        look_at=look_at,
    )


def _worst_step(scope: Scope, device: int, ledger: Ledger, owner: Owner) -> str | None:
    steps = scope.steps_on(device)
    if steps is None or not scope.step_count(device):
        return None
    return steps.names[int(np.argmax(ledger.by_step[owner]))]
