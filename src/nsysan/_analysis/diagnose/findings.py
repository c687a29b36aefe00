"""The findings of every device, with what they rest on."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.findings.registry import KINDS
from nsysan._analysis.ledger.evidence import CopyTime, Evidence, HostTime, Trigger, gather_evidence
from nsysan._analysis.ledger.ledger import Ledger, make_ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup, find_setup
from nsysan._analysis.measure.scope import Scope
from nsysan._base.intervals import Array
from nsysan._base.units import duration, figure, instant, percent, size
from nsysan._model.causes import Cause
from nsysan._model.events import Wait
from nsysan._model.thresholds import LISTED_SHARE
from nsysan._results.diagnosis import Finding, Span

_STRUCK = 0.25  # of the worst step's cost
_CONCENTRATED = 0.8
_MIN_STEPS = 4
_WAITS = {Wait.GIL: "waiting for the GIL", Wait.PEER: "waiting for a peer"}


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
    cost, scale = ledger.cost(owner), Scale(scope.step_count(device))
    evidence = gather_evidence(
        attribution, ledger, owner, drains=kind.follows_drain, lines=kind.has_line
    )
    said = kind.describe(evidence, setup)
    rhythm = find_rhythm(ledger.by_step[owner])
    worst_step = _worst_step(scope, device, ledger, owner)
    look_at = Span(*ledger.worst[owner][1:])
    lines = evidence_lines(evidence, scale) + said.evidence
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
        summary=summary(said, cost_text, rhythm),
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


@dataclass(frozen=True)
class Rhythm:
    stalls: int
    period: int | None
    each_ns: int


def find_rhythm(cost_by_step: Array) -> Rhythm | None:
    """None where the cost is spread over the steps."""
    struck = cost_by_step > _STRUCK * cost_by_step.max()
    in_stalls = int(cost_by_step[struck].sum())
    if len(struck) < _MIN_STEPS or not 0 < struck.mean() <= 0.55:
        return None
    if in_stalls < _CONCENTRATED * cost_by_step.sum():
        return None
    # A stall may straddle the edge between two steps.
    onsets = np.flatnonzero(struck & ~np.append(False, struck[:-1]))
    spacing = np.diff(onsets)
    period = int(np.bincount(spacing).argmax()) if len(spacing) else 0
    regular = (
        period > 0
        and np.mean(spacing == period) >= 0.75
        and onsets[0] <= period
        and len(struck) - onsets[-1] <= period + 1
    )
    return Rhythm(len(onsets), period if regular else None, in_stalls // len(onsets))


@dataclass(frozen=True)
class Scale:
    """Times and sizes are given per step where there are steps."""

    steps: int | None

    def time(self, ns: float) -> str:
        return f"{duration(ns / self.steps)} a step" if self.steps else duration(ns)

    def bytes(self, count: float) -> str:
        return f"{size(count / self.steps)} a step" if self.steps else size(count)


def summary(wording: Wording, cost: str, rhythm: Rhythm | None) -> str:
    sentence = f"{wording.subject} costs {cost}"
    if rhythm and rhythm.period:
        sentence += (
            f" on average: it is periodic, {duration(rhythm.each_ns)} every {rhythm.period} steps"
        )
    elif rhythm:
        times = "once" if rhythm.stalls == 1 else f"{rhythm.stalls} times"
        sentence += f" on average: it struck {times}, for {duration(rhythm.each_ns)}"
    return f"{sentence}. {wording.remark}." if wording.remark else f"{sentence}."


def evidence_lines(evidence: Evidence, scale: Scale) -> list[str]:
    timed = [(copy.ns, _copy(copy, scale)) for copy in evidence.copies]
    timed += [(host.ns, _host(host, scale)) for host in evidence.host]
    lines = [line for _, line in sorted(timed, key=lambda pair: -pair[0])]
    lines += [_trigger(trigger) for trigger in evidence.triggers]
    if site := evidence.library_site:
        what = f"`{site.call}` is called" if site.call else "The DataLoader is made"
        lines.append(f"{what} by a library, at {site.via}; {site.location} only leads there")
    return lines


def _host(host: HostTime, scale: Scale) -> str:
    cause = host.cause if host.cause == Cause.LAUNCH_OVERHEAD else host.mechanism
    doing = _WAITS.get(host.wait, cause.about.doing)
    if host.call:
        doing = f"{doing} ({host.call})" if doing else f"in {host.call}"
    inside = f', in "{host.range}"' if host.range else ""
    return f"{scale.time(host.ns)} idle: {doing or 'in CPU code'} on {host.thread}{inside}"


def _copy(copy: CopyTime, scale: Scale) -> str:
    facts = [copy.direction.name.lower().replace("_", " "), copy.memory.name.lower()]
    if copy.bytes is not None:
        facts.insert(0, scale.bytes(copy.bytes))
    if copy.bytes_per_s:
        facts.append(f"{figure(copy.bytes_per_s / 1e9)} GB/s")
    return f"{scale.time(copy.ns)} copying: {', '.join(facts)}"


def _trigger(trigger: Trigger) -> str:
    if site := trigger.site:
        what = f"`{site.call}`" if site.call else "the call"
        return f"The queue was drained by {what} at {site.location} ({trigger.call})"
    reading = ", reading a scalar as `.item()` does" if trigger.scalar else ""
    return f"The queue was drained by {trigger.call}{reading}"
