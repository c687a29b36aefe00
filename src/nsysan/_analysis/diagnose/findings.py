"""The findings of every device, with what they rest on."""

from dataclasses import dataclass, replace

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.diagnose.calibration import profiler_costs
from nsysan._analysis.diagnose.wording import Scale, evidence_lines, find_rhythm, summary
from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.findings.registry import KINDS
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence, gather_evidence
from nsysan._analysis.ledger.ledger import Ledger, make_ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.program import find_program
from nsysan._analysis.ledger.setup import JobSetup, find_setup
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.edits import Modelled
from nsysan._analysis.traps.registry import find_sightings
from nsysan._base.units import duration, instant, percent
from nsysan._model.thresholds import LISTED_SHARE
from nsysan._results.diagnosis import Finding, FunctionTime, Span


@dataclass(frozen=True)
class Findings:
    attribution: Attribution
    ledgers: dict[int, Ledger]
    setups: dict[int, JobSetup]
    listed: list[Finding]  # the costliest first
    remedies: dict[Modelled, Remedy]  # what a plan may use
    profiler_ns: dict[int, int]  # by device: lost time that is the profiler's, and no finding's

    @property
    def scope(self) -> Scope:
        return self.attribution.scope

    @property
    def period(self) -> int | None:
        """In steps, of the costliest stall that recurs."""
        return next((f.period_steps for f in self.listed if f.period_steps), None)


def find_findings(attribution: Attribution) -> Findings:
    scope, program = attribution.scope, find_program(attribution.events)
    ledgers = {
        device: make_ledger(
            attribution, device, find_sightings(attribution, device, program.traits)
        )
        for device in scope.devices
    }
    setups = {d: find_setup(attribution, d, ledger, program) for d, ledger in ledgers.items()}
    listed: list[Finding] = []
    profiler_ns: dict[int, int] = {}
    offered: list[tuple[int, Remedy]] = []
    for device, ledger in ledgers.items():
        profiler = profiler_costs(scope, device, ledger, setups[device])
        profiler_ns[device] = sum(profiler.values())
        for kind in sorted(KINDS, key=lambda kind: kind.owner):
            is_listed = _is_listed(kind, ledger, scope.span(device), profiler.get(kind.owner, 0))
            if not is_listed and device != scope.main_device:
                continue
            evidence = gather_evidence(
                attribution, ledger, kind.owner, drains=kind.follows_drain, lines=kind.has_line
            )
            said = kind.word(evidence, setups[device])
            offered += [(ledger.cost(kind.owner), remedy) for remedy in said.remedies]
            if is_listed:
                listed.append(_finding(scope, device, ledger, kind, evidence, said, profiler))
    # Each fix in the words of the costliest finding that it mends.
    remedies: dict[Modelled, Remedy] = {}
    for _, remedy in sorted(offered, key=lambda pair: -pair[0]):
        if remedy.fix:
            remedies.setdefault(remedy.fix, remedy)
    return Findings(
        attribution,
        ledgers,
        setups,
        sorted(listed, key=lambda f: -f.cost_ns),
        remedies,
        profiler_ns,
    )


def _is_listed(kind: FindingKind, ledger: Ledger, span: tuple[int, int], profiler_ns: int) -> bool:
    by_step = ledger.by_step[kind.owner]
    if kind.spares_first_step and len(by_step) > 2:
        by_step = by_step[1:]
    return bool(by_step.sum() - profiler_ns >= max(1, LISTED_SHARE * (span[1] - span[0])))


def _finding(
    scope: Scope,
    device: int,
    ledger: Ledger,
    kind: FindingKind,
    evidence: Evidence,
    said: Wording,
    profiler: dict[Owner, int],
) -> Finding:
    owner, (start, end) = kind.owner, scope.span(device)
    scale = Scale(scope.step_count(device))
    cost = ledger.cost(owner) - profiler.get(owner, 0)
    share = cost / (end - start - sum(profiler.values()))
    spent = said.functions or evidence.functions
    rhythm = find_rhythm(ledger.by_step[owner], scheduled=owner == Owner.BLOCKING_IO)
    worst_step = _worst_step(scope, device, ledger, owner)
    look_at = Span(*ledger.worst[owner][1:])
    lines = (
        evidence_lines(evidence, spent, Scale(None) if rhythm and rhythm.stalls == 1 else scale)
        + said.evidence
    )
    worst = (
        f'Worst step: "{worst_step}", {duration(ledger.by_step[owner].max())} lost. '
        if worst_step
        else ""
    )
    place = "Densest" if owner == Owner.LAUNCH_BOUND else "Longest stall"
    lines.append(f"{worst}{place} at {instant(look_at.start_ns)}")
    if own := profiler.get(owner):
        lines.append(f"These times include {scale.time(own)} that is the profiler's own")
    cost_text = scale.time(cost) if scale.steps else f"{duration(cost)} ({percent(share)})"
    return Finding(
        id=owner.id,
        device=scope.events.devices[device].id,
        cost_ns=cost,
        cost_per_step_ns=cost // scale.steps if scale.steps else None,
        share=share,
        summary=summary(said, cost_text, rhythm),
        evidence=lines,
        locations=list(dict.fromkeys(site.location for site in evidence.sites + said.sites)),
        fixes=list(dict.fromkeys(each.fix.id for each in said.remedies if each.fix)),
        advice=[
            (replace(each, detail=each.blocked, code=None) if each.blocked else each).advice
            for each in said.remedies
        ],
        inferred=evidence.inferred,
        period_steps=rhythm.period if rhythm else None,
        worst_step=worst_step,
        look_at=look_at,
        functions=[
            FunctionTime(
                f.frame.function,
                f.frame.location,
                f.ns,
                f.samples[0] if f.samples else None,
                f.callee.function if f.callee else None,
            )
            for f in spent
        ],
    )


def _worst_step(scope: Scope, device: int, ledger: Ledger, owner: Owner) -> str | None:
    steps = scope.steps_on(device)
    if steps is None or not scope.step_count(device):
        return None
    return steps.names[int(np.argmax(ledger.by_step[owner]))]
