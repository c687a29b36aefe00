"""What is missing from a trace or contradicts it, and whether that could change a verdict."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.measure.launches import lacks_launches, launch_times
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, intersect, union
from nsysan._base.units import instant, plural
from nsysan._model.events import Events, Notice, OpKind, Spans
from nsysan._model.thresholds import VERDICT_SHARE
from nsysan._results.diagnosis import Finding

_LOST_WORK = "GPU work went unrecorded, so idle time may not be idle."
# Where it is not known when work was lost, these verdicts are what a lost stretch looks like.
_LIKE_LOST_WORK = ("launch_bound", "host_bound")
_MATTERS = 0.005  # of the window, or of the operations
_SAME_RANGES, _SAME_LENGTH = 1.5, 3  # factors between two steps that do the same
_MISSING = {
    OpKind.KERNEL: (
        "dropped_events",
        "No GPU work was recorded for {}, and lost kernels look like idle time. Export "
        "all tables, or record again with fewer steps.",
        "launched kernel",
        _LOST_WORK,
    ),
    OpKind.GRAPH: (
        "missing_graph_work",
        "No GPU work was recorded for {}, so idle time is unreliable. Record with a newer nsys, "
        "or with --nsys-arg=--cuda-graph-trace=node.",
        "CUDA graph replay",
        _LOST_WORK,
    ),
    OpKind.MEMCPY: (
        "missing_copies",
        "No copy was recorded for {}, and lost copies look like idle time. Export all tables, "
        "CUPTI_ACTIVITY_KIND_MEMCPY among them.",
        "memcpy call",
        "copies went unrecorded, so idle time may not be idle.",
    ),
}


@dataclass(frozen=True)
class Doubt:
    notice: Notice
    reason: str
    during: Intervals  # lost time within these may be something else


def find_doubts(scope: Scope) -> list[Doubt]:
    losses, window, doubts = scope.losses, scope.window, []
    # Work that was still queued when the window ended is not missed, unless a step had it.
    stepping = scope.steps.host_edges[-1] if scope.steps and window.kind == "steps" else None
    due = losses.earliest < window.end_ns
    if stepping is not None:
        due |= losses.launched < stepping
    losses = losses[due & (losses.latest > window.start_ns)]
    for kind, (id_, message, noun, reason) in _MISSING.items():
        if len(own := losses[losses.kind == kind]):
            during, count = union(own.earliest, own.latest), plural(len(own), noun)
            share = _lost_during(scope, during) / max(window.end_ns - window.start_ns, 1)
            if max(share, len(own) / len(scope.events.ops)) >= _MATTERS:
                doubts.append(Doubt(Notice(id_, message.format(count)), reason, during))
            else:
                said = f"No GPU work was recorded for {count}, which is too little to matter."
                doubts.append(Doubt(Notice("few_lost_events", said), reason, during[:0]))
    if scope.steps and len(blank := _blank_steps(scope.events, scope.steps)):
        during = union(scope.steps.edges[blank], scope.steps.edges[blank + 1])
        if _lost_during(scope, during):
            message = (
                f"No CUDA event was recorded in {len(blank):,} of {len(scope.steps):,} steps, "
                f"though their ranges are like the others'. The first is at "
                f"{instant(during.start[0])}. Choose a --window without them, or record fewer "
                "steps: the profiler's buffers may have filled up."
            )
            doubts.append(Doubt(Notice("dropped_events", message), _LOST_WORK, during))
    if scope.steps and lacks_launches(scope.events, scope.steps.launcher):
        message = (
            "The trace lacks the CUDA calls, so GPU work cannot be tied to steps or to causes. "
            "Record with `nsysan profile`, or export CUPTI_ACTIVITY_KIND_RUNTIME too."
        )
        whole = union(np.array([window.start_ns]), np.array([window.end_ns]))
        reason = "the CUDA calls went unrecorded."
        doubts.append(Doubt(Notice("no_cuda_calls", message), reason, whole))
    return doubts


def _blank_steps(events: Events, steps: StepSeries) -> Array:
    """Steps with no CUDA call that look like those with. An idle server's look different."""
    if steps.source == "kernels" or steps.thread is None:
        return np.zeros(0, np.int64)

    def count(spans: Spans) -> Array:
        return np.diff(np.searchsorted(spans.start, steps.host_edges))

    def usual(values: Array, within: float) -> Array:
        median = np.median(values[working])
        return np.asarray((values * within >= median) & (values <= within * median))

    threads = events.threads_of(steps.launcher.process)
    working = np.any([count(events.calls.of(thread)) for thread in threads], axis=0)
    if working.all() or not working.any():
        return np.zeros(0, np.int64)
    alike = usual(count(events.ranges.of(steps.thread)), _SAME_RANGES)
    return np.flatnonzero(~working & alike & usual(np.diff(steps.host_edges), _SAME_LENGTH))


def overrule(scope: Scope, top: Finding, findings: list[Finding]) -> str | None:
    """Why `top` cannot be the verdict, if the time in doubt could lose it its lead.

    `healthy` needs no such check: work that went unrecorded would only add to the GPU's.
    """
    rivals = [finding.cost_ns for finding in findings if finding.id != top.id]
    least = top.cost_ns * VERDICT_SHARE / top.share
    margin_ns = max(top.cost_ns - max([least, *rivals]), 0)
    for doubt in find_doubts(scope):
        # A copy would be a finding itself, and take the stall after it along.
        limit = min(least, margin_ns) if doubt.notice.id == "missing_copies" else margin_ns
        if _lost_during(scope, doubt.during) > limit:
            return doubt.reason
    noted = {notice.id for notice in scope.events.capture.notices}
    if "dropped_events" in noted and top.id in _LIKE_LOST_WORK:
        return _LOST_WORK
    if "gpu_clock_drift" in noted and _misplaced_ns(scope) > margin_ns:
        return "the GPU's clock drifts from the host's by more than the gaps last."
    return None


def _lost_during(scope: Scope, during: Intervals) -> int:
    return max(intersect(_lost(scope, device), during).total for device in scope.devices)


def _lost(scope: Scope, device: int) -> Intervals:
    return scope.activity[device].compute.complement(*scope.span(device))


def _misplaced_ns(scope: Scope) -> int:
    """So much of each gap may be laid against the wrong moment of the host."""
    ops = scope.events.ops
    drift = (launch_times(scope.events, ops) - ops.start).max()
    gaps = (_lost(scope, device) for device in scope.devices)
    return max(int(np.minimum(each.end - each.start, drift).sum()) for each in gaps)
