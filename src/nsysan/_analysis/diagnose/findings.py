"""The findings of every device, with what they rest on."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.diagnose import wording
from nsysan._analysis.diagnose.wording import find_rhythm
from nsysan._analysis.findings.kind import FindingKind
from nsysan._analysis.findings.registry import KINDS
from nsysan._analysis.ledger.evidence import gather_evidence
from nsysan._analysis.ledger.ledger import Ledger, make_ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup, find_setup
from nsysan._analysis.measure.scope import Scope
from nsysan._base.units import duration, instant, percent
from nsysan._model.thresholds import LISTED_SHARE
from nsysan._results.diagnosis import Finding, Span


@dataclass(frozen=True)
class Findings:
    attribution: Attribution
    ledgers: dict[int, Ledger]
    setups: dict[int, JobSetup]
    listed: list[Finding]  # the costliest first

    @property
    def scope(self) -> Scope:
        return self.attribution.scope

    @property
    def period(self) -> int | None:
        """In steps, of the costliest stall that recurs."""
        return next((f.period_steps for f in self.listed if f.period_steps), None)


def find_findings(attribution: Attribution) -> Findings:
    devices = attribution.scope.devices
    ledgers = {device: make_ledger(attribution, device) for device in devices}
    setups = {device: find_setup(attribution, device, ledgers[device]) for device in devices}
    findings = [
        _finding(attribution, device, ledgers[device], setups[device], kind)
        for device in devices
        for kind in sorted(KINDS, key=lambda kind: kind.owner)
        if _is_listed(kind, ledgers[device], attribution.scope.span(device))
    ]
    return Findings(attribution, ledgers, setups, sorted(findings, key=lambda f: -f.cost_ns))


def _is_listed(kind: FindingKind, ledger: Ledger, span: tuple[int, int]) -> bool:
    by_step = ledger.by_step[kind.owner]
    if kind.spares_first_step and len(by_step) > 2:
        by_step = by_step[1:]
    return bool(by_step.sum() >= max(1, LISTED_SHARE * (span[1] - span[0])))


def _finding(
    attribution: Attribution, device: int, ledger: Ledger, setup: JobSetup, kind: FindingKind
) -> Finding:
    scope, owner = attribution.scope, kind.owner
    start, end = scope.span(device)
    cost, scale = ledger.cost(owner), wording.Scale(scope.step_count(device))
    evidence = gather_evidence(
        attribution, ledger, owner, drains=kind.follows_drain, lines=kind.has_line
    )
    said = kind.describe(evidence, setup)
    rhythm = find_rhythm(ledger.by_step[owner])
    worst_step = _worst_step(scope, device, ledger, owner)
    look_at = Span(*ledger.worst[owner][1:])
    lines = wording.evidence_lines(evidence, scale) + said.evidence
    worst = (
        f'Worst step: "{worst_step}", {duration(ledger.by_step[owner].max())}. '
        if worst_step
        else ""
    )
    lines.append(f"{worst}Longest stall at {instant(look_at.start_ns)}")
    cost_text = (
        scale.time(cost) if scale.steps else f"{duration(cost)} ({percent(cost / (end - start))})"
    )
    return Finding(
        id=owner.id,
        device=scope.events.devices[device].id,
        cost_ns=cost,
        cost_per_step_ns=cost // scale.steps if scale.steps else None,
        share=cost / (end - start),
        summary=wording.summary(said, cost_text, rhythm),
        evidence=lines,
        locations=list(dict.fromkeys(site.location for site in evidence.sites + said.sites)),
        fixes=[each.fix for each in said.advice if each.fix],
        advice=said.advice,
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
