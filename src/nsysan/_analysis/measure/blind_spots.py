"""What a trace cannot show, and how to record so that it would."""

import numpy as np

from nsysan._analysis.measure.launches import launching_calls
from nsysan._analysis.measure.scope import Scope
from nsysan._base.units import plural
from nsysan._model.events import Notice, OpKind, Role
from nsysan._model.names import GRAPH_LAUNCH_CALL

# With one of these, some of what reads as idle may be work that went unrecorded.
UNRELIABLE_IDLE = ("dropped_events", "missing_graph_work")


def scope_notices(scope: Scope) -> list[Notice]:
    """For every command: what bears on the window and the budget."""
    events = scope.events
    notices = list(events.capture.notices)
    if not (events.ranges.role != Role.OPERATOR).any():
        how = events.capture.profiler.how_to_add_ranges
        notices.append(Notice("no_nvtx", f"The trace has no NVTX ranges to name its phases. {how}"))
    if scope.steps is None and scope.options.window is None:
        message = (
            "No steps were found, so the window is all GPU activity, start-up included. "
            "Name the step's range with --step-name, or choose --window START:END."
        )
        notices.append(Notice("no_steps", message))
    if scope.steps and not scope.steps.sure:
        message = (
            "The steps are a repetition of kernels with no upload, sync or backward pass of their "
            "own, so they may be a model's layers. Name the step's range with --step-name."
        )
        notices.append(Notice("steps_unsure", message))
    if span := scope.options.span:
        start, end = scope.window.start_ns, scope.window.end_ns
        if -(2**60) < span[0] < min(start, 0) or end < span[1] < 2**60:
            notices.append(
                Notice("window_clipped", "The window is cut to the part that was recorded.")
            )
    return notices + _graph_notices(scope)


def _graph_notices(scope: Scope) -> list[Notice]:
    events, notices = scope.events, []
    if (events.ops.kind == OpKind.GRAPH).any():
        message = (
            "CUDA graph replays count as compute: gaps and copies inside them cannot be seen. "
            "--cuda-graph-trace=node shows them, but slows the replays."
        )
        notices.append(Notice("graph_replays", message))
    is_launch = events.names_where(GRAPH_LAUNCH_CALL.match)
    if not is_launch.any():
        return notices
    launches = np.flatnonzero(is_launch[events.calls.name])
    if not len(launches):
        return notices
    ran = launching_calls(events)
    # A driver call inside a runtime call is not a second launch, and the last may not have run yet.
    nested = np.isin(launches - 1, launches) & (
        events.calls.end[launches] <= events.calls.end[launches - 1]
    )
    nested &= events.calls.thread[launches] == events.calls.thread[launches - 1]
    ran[launches[nested] - 1] |= ran[launches[nested]]
    started = events.calls.start[launches]
    due = (started >= min(scope.window.start_ns, int(events.ops.start.min()))) & (
        started < scope.window.end_ns
    )
    if missing := int((~ran[launches] & ~nested & due).sum()):
        message = (
            f"No GPU work was recorded for {plural(missing, 'CUDA graph replay')}, so idle time is "
            "unreliable. Record with a newer nsys, or with --cuda-graph-trace=node."
        )
        notices.append(Notice("missing_graph_work", message))
    return notices
