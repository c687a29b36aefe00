"""What a trace cannot show, and how to record so that it would."""

from nsysan._analysis.measure.doubts import find_doubts
from nsysan._analysis.measure.scope import Scope
from nsysan._base.units import plural
from nsysan._model.events import Notice, OpKind, Role

# With one of these, events went unrecorded: nothing is predicted, and no gate is passed.
UNRELIABLE_IDLE = ("dropped_events", "missing_graph_work", "missing_copies", "no_cuda_calls")


def scope_notices(scope: Scope) -> list[Notice]:
    """For every command: what bears on the window and the budget."""
    events = scope.events
    notices = list(events.capture.notices)
    if not (events.ranges.role != Role.OPERATOR).any():
        how = events.capture.profiler.how_to_add_ranges
        notices.append(Notice("no_nvtx", f"The trace has no NVTX ranges to name its phases. {how}"))
    if scope.steps is None and scope.options.window is None:
        part = "all GPU activity, start-up included"
        if scope.window.kind == "range":
            part = "what follows the start-up, which `--window gpu` includes"
        message = (
            f"No steps were found, so the window is {part}. "
            "Name the step's range with --step-name, or choose --window START:END."
        )
        notices.append(Notice("no_steps", message))
    if scope.steps and not scope.steps.sure:
        message = (
            "The steps are a repetition of kernels with no upload, sync or backward pass of their "
            "own, so they may be a model's layers. Name the step's range with --step-name."
        )
        notices.append(Notice("steps_unsure", message))
    if scope.steps and (count := scope.steps.without_calls):
        message = f"Left out, as their CUDA calls were not recorded: {plural(count, 'step')}."
        notices.append(Notice("steps_without_calls", message))
    if span := scope.options.span:
        start, end = scope.window.start_ns, scope.window.end_ns
        if -(2**60) < span[0] < min(start, 0) or end < span[1] < 2**60:
            notices.append(
                Notice("window_clipped", "The window is cut to the part that was recorded.")
            )
    if (events.ops.kind == OpKind.GRAPH).any():
        message = (
            "CUDA graph replays count as compute: gaps and copies inside them cannot be seen. "
            "--nsys-arg=--cuda-graph-trace=node shows them, but slows the replays."
        )
        notices.append(Notice("graph_replays", message))
    return notices + [doubt.notice for doubt in find_doubts(scope)]
