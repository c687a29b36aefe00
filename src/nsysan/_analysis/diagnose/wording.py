"""The words that all findings share."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.findings.kind import Wording
from nsysan._analysis.ledger.evidence import CopyTime, Evidence, HostTime, Trigger
from nsysan._analysis.ledger.python import Function, called, what_inside
from nsysan._analysis.ledger.trapped import Trapped
from nsysan._base.arrays import Array
from nsysan._base.units import duration, figure, percent, size
from nsysan._model.causes import Cause
from nsysan._model.events import Wait

_STRUCK = 0.25  # of the worst step's cost
_CONCENTRATED = 0.8
_ONE_LINE = 0.8
_WAITS = {Wait.GIL: "waiting for the GIL", Wait.PEER: "waiting for another rank"}


@dataclass(frozen=True)
class Rhythm:
    struck: int  # steps
    stalls: int  # runs of those
    first_only: bool
    period: int | None
    total_ns: int

    def __str__(self) -> str:
        each = duration(self.total_ns / self.stalls)
        if self.period:
            return f"it is periodic, {each} every {self.period} steps"
        if self.struck > 2 * self.stalls:  # one stall can straddle the edge between two steps
            run = " in a row" * (self.stalls == 1)
            return (
                f"it fell on {self.struck} steps{run}, {duration(self.total_ns / self.struck)} each"
            )
        if self.first_only:
            return f"it struck once, for {each}, in the first step, which may be warm-up"
        return f"it struck {'once' if self.stalls == 1 else f'{self.stalls} times'}, for {each}"


def find_rhythm(cost_by_step: Array, *, scheduled: bool = False) -> Rhythm | None:
    """None where the cost is spread over the steps. Two stalls are a period only if `scheduled`."""
    struck = cost_by_step > _STRUCK * cost_by_step.max()
    in_stalls = int(cost_by_step[struck].sum())
    if not 0 < struck.mean() <= 0.55:
        return None
    if in_stalls < _CONCENTRATED * cost_by_step.sum():
        return None
    onsets = np.flatnonzero(struck & ~np.append(False, struck[:-1]))
    spacing = np.diff(onsets)
    period = int(np.bincount(spacing).argmax()) if len(spacing) else 0
    regular = (
        len(onsets) >= (2 if scheduled else 3)
        and np.mean(spacing == period) >= 0.75
        and onsets[0] <= period
        and len(struck) - onsets[-1] <= period + 1
    )
    period_ = period if regular else None
    return Rhythm(int(struck.sum()), len(onsets), not struck[1:].any(), period_, in_stalls)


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
    sentence += f" on average: {rhythm}" if rhythm else ""
    return f"{sentence}. {wording.remark}." if wording.remark else f"{sentence}."


def evidence_lines(evidence: Evidence, spent: list[Function], scale: Scale) -> list[str]:
    timed = [(copy.ns, _copy(copy, scale)) for copy in evidence.copies]
    timed += [(host.ns, _host(host, scale)) for host in evidence.host]
    lines = [line for _, line in sorted(timed, key=lambda pair: -pair[0])]
    for each in spent:
        lines.append(_function(each, scale))
        if each is spent[0] and each.callee and (inside := what_inside(each)):
            lines.append(f"Inside {called(each.callee)}: {inside}")
    if evidence.gil_holder:
        lines.append(f"The GIL is held by {evidence.gil_holder}")
    lines += [_trigger(trigger) for trigger in evidence.triggers]
    if site := evidence.library_site:
        what = (
            f"`{site.call}` is called"
            if site.call
            else "That call is made"
            if evidence.triggers
            else "The DataLoader is made"
        )
        lines.append(f"{what} by a library, at {site.via}; {site.location} only leads there")
    return lines + [_trap(each, each is evidence.traps[0]) for each in evidence.traps]


def _trap(trapped: Trapped, in_summary: bool) -> str:
    trap, frame = trapped.trap, trapped.frame
    seen = f", seen in {called(frame)} of {frame.file}" if frame else ""
    line = f"{'This' if trapped.leads else 'A part of this'} is the known trap `{trap.id}`{seen}"
    return line if in_summary else f"{line}. {trap.what}"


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
        facts.insert(
            0,
            scale.bytes(copy.bytes)
            + (
                f" in copies of {size(copy.bytes / copy.count)}"
                if copy.count >= 3 * (scale.steps or 1)
                else ""
            ),
        )
    if copy.bytes_per_s:
        facts.append(f"{figure(copy.bytes_per_s / 1e9)} GB/s")
    return f"{scale.time(copy.ns)} copying: {', '.join(facts)}"


def _trigger(trigger: Trigger) -> str:
    if site := trigger.site:
        what = f"`{site.call}`" if site.call else "a call"
        return f"The queue was drained by {what} at {site.location} ({trigger.call})"
    reading = ", reading a scalar as `.item()` does" if trigger.scalar else ""
    inside = f", inside {trigger.operator}" if trigger.operator else ""
    return f"The queue was drained by {trigger.call}{reading}{inside}"


def _function(function: Function, scale: Scale) -> str:
    frame, callee = function.frame, function.callee
    share = "" if function.on_line >= _ONE_LINE else f", {percent(function.on_line)} of it"
    text = f"{scale.time(function.ns)} in {called(frame)}{share} at {frame.location}"
    if callee:
        text += f", calling {called(callee)}" + f" of {callee.file}" * bool(callee.file)
    return text + (" ({:,} of {:,} samples)".format(*function.samples) if function.samples else "")
