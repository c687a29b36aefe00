"""What a trace cannot show, and how to record so that it would."""

from collections.abc import Sequence

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.launches import launching_calls
from nsysan._analysis.study import Study
from nsysan._model import Notice, OpKind, Role
from nsysan._results.diagnosis import DeviceDiagnosis
from nsysan._results.measures import DeviceGaps
from nsysan._units import percent, plural

# With one of these, some of what reads as idle may be work that went unrecorded.
UNRELIABLE_IDLE = ("dropped_events", "missing_graph_work")
_WORTH_SAYING = 0.01


def study_notices(study: Study) -> list[Notice]:
    """For every command: what bears on the window and the budget."""
    events = study.events
    notices = list(events.capture.notices)
    if not (events.ranges.role != Role.OPERATOR).any():
        how = "Record with `nsysan profile`, whose hook adds them, or with `-t cuda,nvtx,osrt`."
        if events.capture.format == "pytorch":
            how = "Call `profiler.step()` in the loop, or use `record_function`."
        notices.append(Notice("no_nvtx", f"The trace has no NVTX ranges to name its phases. {how}"))
    if study.steps is None and study.options.window is None:
        message = (
            "No steps were found, so the window is all GPU activity, start-up included. "
            "Name the step's range with --step-name, or choose --window START:END."
        )
        notices.append(Notice("no_steps", message))
    if span := study.options.span:
        start, end = study.window.start_ns, study.window.end_ns
        if -(2**60) < span[0] < min(start, 0) or end < span[1] < 2**60:
            notices.append(
                Notice("window_clipped", "The window is cut to the part that was recorded.")
            )
    return notices + _graph_notices(study)


def _graph_notices(study: Study) -> list[Notice]:
    events, notices = study.events, []
    if (events.ops.kind == OpKind.GRAPH).any():
        message = (
            "CUDA graph replays count as compute: gaps and copies inside them cannot be seen. "
            "--cuda-graph-trace=node shows them, but slows the replays."
        )
        notices.append(Notice("graph_replays", message))
    is_launch = events.names_where(
        lambda name: name.startswith(("cudaGraphLaunch", "cuGraphLaunch"))
    )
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
    due = (started >= min(study.window.start_ns, int(events.ops.start.min()))) & (
        started < study.window.end_ns
    )
    if missing := int((~ran[launches] & ~nested & due).sum()):
        message = (
            f"No GPU work was recorded for {plural(missing, 'CUDA graph replay')}, so idle time is "
            "unreliable. Record with a newer nsys, or with --cuda-graph-trace=node."
        )
        notices.append(Notice("missing_graph_work", message))
    return notices


def cause_notices(
    attribution: Attribution, devices: Sequence[DeviceGaps | DeviceDiagnosis]
) -> list[Notice]:
    """For the commands that name causes."""
    capture, notices = attribution.events.capture, []

    def share(cause: str) -> float:
        return max(d.causes.get(cause, 0) / max(d.total_ns, 1) for d in devices)

    if not capture.has_os_calls:
        how = (
            "Record with `nsysan profile`."
            if capture.format == "pytorch"
            else "Add `osrt` to `-t` (Linux only)."
        )
        message = (
            f"The trace has no OS calls, so sleeps, I/O, waits and munmap read as CPU work. {how}"
        )
        notices.append(Notice("no_os_calls", message))
    if share("unknown") >= _WORTH_SAYING:
        message = (
            f"For {percent(share('unknown'))} of the window, the launch of the next operation was "
            "not recorded. Record with `-t cuda`, and export all tables."
        )
        notices.append(Notice("unknown_launches", message))
    if share("cuda_init") >= _WORTH_SAYING:
        message = (
            f"Loading modules and libraries takes {percent(share('cuda_init'))} of the window, so "
            "the job is still warming up. Capture later: `nsysan profile --warmup N`."
        )
        notices.append(Notice("warming_up", message))
    if share("profiler_overhead") >= _WORTH_SAYING:
        message = (
            f"The profiler itself holds the GPU up for {percent(share('profiler_overhead'))} of "
            "the window. Capture more steps, so that its start-up weighs less."
        )
        notices.append(Notice("profiler_overhead", message))
    pattern = attribution.study.options.input_name
    if pattern is not None and not (attribution.states.input >= 0).any():
        message = (
            f"No range of a launching thread matches --input-name {pattern}, so none is input."
        )
        notices.append(Notice("input_name_unmatched", message))
    return notices
