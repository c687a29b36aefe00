"""All that the job's analysis needs of one rank: small, so that hundreds fit in memory."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk
from nsysan._analysis.diagnose.diagnosis import diagnose
from nsysan._analysis.diagnose.findings import find_findings
from nsysan._analysis.ledger.ownership import Owner, Ownership
from nsysan._analysis.measure.kernels import by_short_name, kernel_totals
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.ranks.processes import Placement, events_of, find_placements
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, intersect, join, subtract, union
from nsysan._model.causes import Cause
from nsysan._model.events import Events, Notice, OpKind, Wait
from nsysan._model.names import HOST_COLLECTIVE_RANGE
from nsysan._model.options import Options
from nsysan._results.base import Budget, Window
from nsysan._results.diagnosis import Finding

_SLICES = 512
_COLLECTIVES = 2**14
_KERNELS = 40


@dataclass(frozen=True)
class Totals:
    """Running totals at each of `times`."""

    times: Array
    compute: Array
    waiting: Array
    blocked: Array  # idle in a wait that may or may not be for a peer


@dataclass(frozen=True)
class RankSummary:
    file: str
    pid: int
    device: int
    gpu: str | None
    rank: int | None
    epoch_ns: int | None
    window: Window
    budget: Budget
    hidden_ns: int
    waiting_ns: int
    blocked_ns: int
    verdict: str
    summary: str
    warnings: list[Notice]
    findings: list[Finding]
    causes: dict[str, int]
    kernels: dict[str, int]  # the costliest that compute
    kernel_count: int
    slices: Totals  # the window in equal parts
    steps: Totals | None
    step_names: list[str]
    numbered: bool  # the program gave each step a name of its own
    collective_ends: Array

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Ranks name their steps alike, and a copy from each worker would outweigh the rest."""
        vars(self).update(state, step_names=list(map(sys.intern, state["step_names"])))

    @property
    def uses_nccl(self) -> bool:
        return len(self.collective_ends) > 0

    @property
    def rate(self) -> float | None:
        return len(self.step_names) * 1e9 / int(np.ptp(self.steps.times)) if self.steps else None

    @property
    def pace(self) -> float | None:
        """The rate without the first step and the last, which ranks begin and end apart."""
        if self.steps is None or len(self.step_names) < 3:
            return None
        return (len(self.step_names) - 2) * 1e9 / max(int(np.ptp(self.steps.times[1:-1])), 1)


def summarise_ranks(events: Events, options: Options, file: str) -> list[RankSummary]:
    """One for each rank in the trace that `--gpu` lets through."""
    placements, helpers = find_placements(events)
    summaries = []
    for placement in placements:
        if options.gpu in (None, events.devices[placement.device].id):
            alone = replace(options, gpu=events.devices[placement.device].id)
            summary = _summarise(
                Scope(events_of(events, placement.process), alone, file), placement
            )
            summaries.append(
                replace(
                    summary,
                    rank=events.capture.rank if len(placements) == 1 else None,
                    warnings=_in_company(summary.warnings, placement, placements, helpers),
                )
            )
    return summaries


def _in_company(
    warnings: list[Notice], placement: Placement, placements: list[Placement], helpers: list[int]
) -> list[Notice]:
    if sum(other.device == placement.device for other in placements) > 1:
        message = "Ranks share a GPU, so one's idle time includes the others' turns on it."
        others = [warning for warning in warnings if warning.id != "shared_gpu"]
        warnings = [*others, Notice("shared_gpu", message)]
    if helpers:
        message = (
            "Left out as helpers, for having no collectives or little GPU work: "
            f"pid {', '.join(map(str, helpers))}."
        )
        warnings = [*warnings, Notice("helper_processes", message)]
    return warnings


def _summarise(scope: Scope, placement: Placement) -> RankSummary:
    events, device, steps = scope.events, placement.device, scope.steps
    attribution = Attribution(scope)
    diagnosis = diagnose(find_findings(attribution))
    activity, (start, end) = scope.activity[device], scope.span(device)
    waiting, blocked = find_waiting(attribution, device)

    def totals(times: Array) -> Totals:
        return Totals(times, *(part.before(times) for part in (activity.compute, waiting, blocked)))

    ops = events.ops[activity.rows]
    inside = (ops.end > start) & (ops.start < end)
    collectives = ops[inside & (ops.kind == OpKind.COLLECTIVE)]
    talk = {events.strings[name] for name in np.unique(collectives.name).tolist()}
    kernels = by_short_name(k for k in kernel_totals(scope, [device]) if k.name not in talk)
    budget, names = activity.budget(start, end), [*map(sys.intern, steps.names)] if steps else []
    return RankSummary(
        file=scope.file,
        pid=events.processes[placement.process].pid,
        device=events.devices[device].id,
        gpu=events.devices[device].name,
        rank=None,
        epoch_ns=events.capture.epoch_ns,
        window=scope.window,
        budget=budget,
        hidden_ns=activity.collectives.clip(start, end).total - budget.communication_ns,
        waiting_ns=waiting.total,
        blocked_ns=blocked.total,
        verdict=diagnosis.verdict,
        summary=diagnosis.summary,
        warnings=diagnosis.warnings,
        findings=diagnosis.findings,
        causes=diagnosis.devices[0].causes,
        kernels=dict(kernels.most_common(_KERNELS)),
        kernel_count=int((inside & (ops.kind <= OpKind.GRAPH)).sum()),
        slices=totals(start + (end - start) * np.arange(_SLICES + 1) // _SLICES),
        steps=totals(steps.edges) if steps else None,
        step_names=names,
        numbered=bool(steps and steps.source != "kernels" and len(set(names)) == len(names)),
        collective_ends=np.sort(collectives.end)[:_COLLECTIVES].copy(),
    )


def find_waiting(attribution: Attribution, device: int) -> tuple[Intervals, Intervals]:
    """Time seen to go to other ranks; and idle time in waits whose object was not recorded."""
    scope, states = attribution.scope, attribution.states
    activity, span = scope.activity[device], scope.span(device)
    idle = subtract(activity.compute.complement(*span), activity.transfers)
    seen = [activity.communication.clip(*span), intersect(idle, _host_collectives(attribution))]
    ownership = Ownership(attribution, device)

    def digest(chunk: Chunk) -> tuple[Intervals, Intervals]:
        pieces = chunk.host
        peer = pieces[ownership.assign(chunk).host == Owner.WAITING_ON_PEER]
        unnamed = states.wait[pieces.state] == Wait.UNKNOWN
        blocked = pieces[(pieces.cause == Cause.HOST_WAIT) & unnamed]
        return union(peer.start, peer.end), union(blocked.start, blocked.end)

    parts = attribution.map(device, digest)
    waiting = join(*seen, *(peer for peer, _ in parts))
    return waiting, subtract(join(*(blocked for _, blocked in parts)), waiting)


def _host_collectives(attribution: Attribution) -> Intervals:
    """gloo works on threads of its own, so the thread that ends a gap may show no wait."""
    events = attribution.events
    ranges = events.ranges[events.names_where(HOST_COLLECTIVE_RANGE.match)[events.ranges.name]]
    mains = [each.main for each in attribution.scope.launchers if each.main is not None]
    calls = events.os_calls[events.os_calls.wait == Wait.PEER]
    calls = calls[np.isin(calls.thread, mains)]
    return union(np.append(ranges.start, calls.start), np.append(ranges.end, calls.end))
