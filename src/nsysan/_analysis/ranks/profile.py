"""All that the job's analysis needs of one rank: small, so that hundreds fit in memory."""

import sys
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.diagnose import diagnose
from nsysan._analysis.findings.survey import survey
from nsysan._analysis.kernels import kernel_totals
from nsysan._analysis.options import Options
from nsysan._analysis.ranks.processes import Seat, events_of, find_seats
from nsysan._analysis.ranks.waiting import find_waiting
from nsysan._analysis.study import Study
from nsysan._intervals import Array
from nsysan._model import Events, Notice, OpKind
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
class Profile:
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


def profile_ranks(events: Events, options: Options, file: str) -> list[Profile]:
    """One for each rank in the trace that `--gpu` lets through."""
    seats, helpers = find_seats(events)
    profiles = []
    for seat in seats:
        if options.gpu in (None, events.devices[seat.device].id):
            alone = replace(options, gpu=events.devices[seat.device].id)
            profile = _profile(Study(events_of(events, seat.process), alone, file), seat)
            profiles.append(
                replace(
                    profile,
                    rank=events.capture.rank if len(seats) == 1 else None,
                    warnings=_in_company(profile.warnings, seat, seats, helpers),
                )
            )
    return profiles


def _in_company(
    warnings: list[Notice], seat: Seat, seats: list[Seat], helpers: list[int]
) -> list[Notice]:
    if sum(other.device == seat.device for other in seats) > 1:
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


def _profile(study: Study, seat: Seat) -> Profile:
    events, device, steps = study.events, seat.device, study.steps
    attribution = Attribution(study)
    diagnosis = diagnose(survey(attribution))
    activity, (start, end) = study.activity[device], study.span(device)
    waiting, blocked = find_waiting(attribution, device)

    def totals(times: Array) -> Totals:
        return Totals(times, *(part.before(times) for part in (activity.compute, waiting, blocked)))

    ops = events.ops[activity.rows]
    inside = (ops.end > start) & (ops.start < end)
    collectives = ops[inside & (ops.kind == OpKind.COLLECTIVE)]
    talk = {events.strings[name] for name in np.unique(collectives.name).tolist()}
    kernels: Counter[str] = Counter()
    for kernel in kernel_totals(study, [device]):
        if kernel.name not in talk:
            kernels[kernel.short_name] += kernel.total_ns
    budget, names = activity.budget(start, end), [*map(sys.intern, steps.names)] if steps else []
    return Profile(
        file=study.file,
        pid=events.processes[seat.process].pid,
        device=events.devices[device].id,
        gpu=events.devices[device].name,
        rank=None,
        epoch_ns=events.capture.epoch_ns,
        window=study.window,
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
