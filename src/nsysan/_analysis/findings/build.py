"""The findings of one device."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.findings import wording
from nsysan._analysis.findings.advice import Practice, advise
from nsysan._analysis.findings.evidence import gather
from nsysan._analysis.findings.ownership import Owner
from nsysan._analysis.findings.rhythm import find_rhythm
from nsysan._analysis.findings.tally import Tally
from nsysan._analysis.loader import find_loader
from nsysan._analysis.overlap import copies_in_window
from nsysan._analysis.study import Study
from nsysan._model import Direction, Memory, OpKind
from nsysan._results.diagnosis import Finding, Span
from nsysan._units import duration, instant, percent

LISTED_SHARE = 0.01


def find_practice(attribution: Attribution, device: int, tally: Tally) -> Practice:
    study, events = attribution.study, attribution.events
    steps = study.steps_on(device)
    launchers = study.launchers_on(device)
    launcher = steps.launcher if steps else max(launchers, key=lambda each: each.op_count)
    loader, needed = find_loader(attribution, launcher), None
    if loader and steps and (compute := study.activity[device].budget(*steps.span).compute_ns):
        loading = loader.busy.clip(int(steps.host_edges[0]), int(steps.host_edges[-1])).total
        # Batches need come no faster than their kernels can be launched.
        target = compute + tally.cost(Owner.LAUNCH_BOUND) * bool(study.step_count(device))
        needed = loader.workers_needed(loading, steps.span[1] - steps.span[0], target)
    copies = copies_in_window(study, device)
    uploads = copies[copies.direction == Direction.HOST_TO_DEVICE]
    graph_launch = events.names_where(lambda name: "GraphLaunch" in name)
    return Practice(
        loader,
        needed,
        cores=events.capture.cpu_cores,
        uses_graphs=bool(graph_launch.any() or (events.ops.kind == OpKind.GRAPH).any()),
        uploads_pinned=bool(len(uploads) and (uploads.memory == Memory.PINNED).all()),
    )


def device_findings(
    attribution: Attribution, device: int, tally: Tally, practice: Practice
) -> list[Finding]:
    start, end = attribution.study.span(device)
    least = max(1, LISTED_SHARE * (end - start))
    owners = [owner for owner in Owner if owner < Owner.INHERENT and tally.cost(owner) >= least]
    # A capture opens on an empty queue. Filling it once is not being launch-bound.
    launching = tally.by_step[Owner.LAUNCH_BOUND]
    if Owner.LAUNCH_BOUND in owners and len(launching) > 2 and launching[1:].sum() < least:
        owners.remove(Owner.LAUNCH_BOUND)
    return [_finding(attribution, device, tally, practice, owner) for owner in owners]


def _finding(
    attribution: Attribution, device: int, tally: Tally, practice: Practice, owner: Owner
) -> Finding:
    study = attribution.study
    start, end = study.span(device)
    cost, scale = tally.cost(owner), wording.Scale(study.step_count(device))
    evidence = gather(attribution, tally, owner)
    rhythm = find_rhythm(tally.by_step[owner])
    worst_step = _worst_step(study, device, tally, owner)
    look_at = Span(*tally.worst[owner][1:])
    lines = wording.evidence_lines(owner, evidence, scale)
    worst = (
        f'Worst step: "{worst_step}", {duration(tally.by_step[owner].max())}. '
        if worst_step
        else ""
    )
    lines.append(f"{worst}Longest stall at {instant(look_at.start_ns)}")
    cost_text = (
        scale.time(cost) if scale.steps else f"{duration(cost)} ({percent(cost / (end - start))})"
    )
    advice = advise(owner, evidence, practice)
    sites = list(evidence.sites)
    if owner == Owner.BLOCKING_H2D_COPY and practice.loader and (site := practice.loader.site):
        sites += [site] if site.pin_memory is False else []
    return Finding(
        id=owner.id,
        device=study.events.devices[device].id,
        cost_ns=cost,
        cost_per_step_ns=cost // scale.steps if scale.steps else None,
        share=cost / (end - start),
        summary=wording.summary(owner, cost_text, evidence, practice, rhythm),
        evidence=lines,
        locations=list(dict.fromkeys(site.location for site in sites)),
        fixes=[each.fix for each in advice if each.fix],
        advice=advice,
        inferred=evidence.inferred,
        period_steps=rhythm.period if rhythm else None,
        worst_step=worst_step,
        look_at=look_at,
    )


def _worst_step(study: Study, device: int, tally: Tally, owner: Owner) -> str | None:
    steps = study.steps_on(device)
    if steps is None or not study.step_count(device):
        return None
    return steps.names[int(np.argmax(tally.by_step[owner]))]
