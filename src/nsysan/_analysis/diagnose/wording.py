"""A finding in words."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.findings.advice import JobSetup, restarts_workers
from nsysan._analysis.ledger.evidence import CopyTime, Evidence, HostTime, Trigger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._base.intervals import Array
from nsysan._base.units import duration, figure, plural, size
from nsysan._model.events import Wait
from nsysan._model.names import Cause

_STRUCK = 0.25  # of the worst step's cost
_CONCENTRATED = 0.8
_MIN_STEPS = 4
_SUBJECTS = {
    Owner.WAITING_ON_PEER: "Waiting for another rank",
    Owner.EXPOSED_COMMUNICATION: "Communication with no compute beside it",
    Owner.BLOCKING_IO: "Blocking file I/O",
    Owner.INPUT_PIPELINE: "Waiting for the next batch",
    Owner.ALLOCATOR_CHURN: "Freeing and allocating CUDA memory",
    Owner.BLOCKING_H2D_COPY: "A blocking copy from pageable memory",
    Owner.BLOCKING_D2H_COPY: "A blocking copy to the host",
    Owner.UNOVERLAPPED_COPY: "A copy with no compute beside it",
    Owner.LAUNCH_BOUND: "Launching kernels more slowly than the GPU runs them",
    Owner.HOST_SYNC: "Host work after a sync, with the queue empty,",
    Owner.HOST_BOUND: "Host work that outlasts the GPU's",
}
_DOING = {
    Cause.HOST_COMPUTE: "in CPU code",
    Cause.LAUNCH_OVERHEAD: "dispatching operations",
    Cause.HOST_SLEEP: "asleep",
}
_WAITS = {Wait.GIL: "waiting for the GIL", Wait.PEER: "waiting for a peer"}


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


def summary(
    owner: Owner, cost: str, evidence: Evidence, setup: JobSetup, rhythm: Rhythm | None
) -> str:
    subject = _SUBJECTS[owner]
    site = evidence.sites[0] if evidence.sites else None
    if owner == Owner.BLOCKING_H2D_COPY and setup.uploads_pinned:
        subject = "A blocking copy to the GPU"
    if owner == Owner.HOST_SYNC and site and site.call:
        subject = f"Host work after `{site.call}` at {site.location}"
    elif owner == Owner.INPUT_PIPELINE and evidence.inferred:
        subject = "Waiting for the next batch (inferred)"
    elif site and owner != Owner.INPUT_PIPELINE:
        subject = subject.rstrip(",") + (
            f" (`{site.call}` at {site.location})" if site.call else f" at {site.location}"
        )
    sentence = f"{subject} costs {cost}"
    if rhythm and rhythm.period:
        sentence += (
            f" on average: it is periodic, {duration(rhythm.each_ns)} every {rhythm.period} steps"
        )
    elif rhythm:
        times = "once" if rhythm.stalls == 1 else f"{rhythm.stalls} times"
        sentence += f" on average: it struck {times}, for {duration(rhythm.each_ns)}"
    if owner == Owner.INPUT_PIPELINE and restarts_workers(evidence):
        sentence += ". The loader starts its workers anew"
    elif owner == Owner.INPUT_PIPELINE and (needs := _workers(setup)):
        sentence += f". {needs}"
    return sentence + "."


def evidence_lines(owner: Owner, evidence: Evidence, scale: Scale) -> list[str]:
    timed = [(copy.ns, _copy(copy, scale)) for copy in evidence.copies]
    timed += [(host.ns, _host(host, scale)) for host in evidence.host]
    lines = [line for _, line in sorted(timed, key=lambda pair: -pair[0])]
    lines += [_trigger(trigger) for trigger in evidence.triggers]
    if site := evidence.library_site:
        what = f"`{site.call}` is called" if site.call else "The DataLoader is made"
        lines.append(f"{what} by a library, at {site.via}; {site.location} only leads there")
    if evidence.inferred:
        why = "each of these gaps ends with the copy of a batch, but logging just before that copy"
        if evidence.host and evidence.host[0].mechanism == Cause.HOST_WAIT:
            why = "the loop waits as it would for a loader's workers, but another queue or lock"
        lines.append(
            f"Inferred, not seen: {why} would look the same. "
            "A range named `get batch` would settle it"
        )
    if owner == Owner.EXPOSED_COMMUNICATION:
        lines.append("NCCL kernels run while no other kernel does")
    return lines


def _workers(setup: JobSetup) -> str | None:
    loader = setup.loader
    if loader is None or loader.workers is None or setup.workers_needed is None:
        return None
    who = f"The DataLoader at {loader.site.location}" if loader.site else "The loader"
    verb = "has" if loader.site else "seems to have"
    has = plural(loader.workers, "worker") if loader.workers else "no workers"
    needs = f"{who} {verb} {has} and needs about {setup.workers_needed}"
    if setup.workers_to_use != setup.workers_needed:
        return f"{needs}, but the host has {plural(setup.cores or 0, 'core')}"
    return needs


def _host(host: HostTime, scale: Scale) -> str:
    doing = _DOING.get(
        Cause.LAUNCH_OVERHEAD if host.cause == Cause.LAUNCH_OVERHEAD else host.mechanism
    )
    doing = _WAITS.get(host.wait, doing)
    if host.call:
        doing = f"{doing} ({host.call})" if doing else f"in {host.call}"
    where = f"on the {host.thread}" if host.thread.startswith("main") else f"on {host.thread}"
    inside = f', in "{host.range}"' if host.range else ""
    return f"{scale.time(host.ns)} idle: {doing or 'in CPU code'} {where}{inside}"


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
