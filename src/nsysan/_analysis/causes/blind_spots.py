"""What a trace cannot show of the causes."""

from collections.abc import Sequence

from nsysan._analysis.causes.attribution import Attribution
from nsysan._base.units import percent
from nsysan._model.events import Notice
from nsysan._results.diagnosis import DeviceDiagnosis
from nsysan._results.measures import DeviceGaps

_WORTH_SAYING = 0.01


def cause_notices(
    attribution: Attribution, devices: Sequence[DeviceGaps | DeviceDiagnosis]
) -> list[Notice]:
    """For the commands that name causes."""
    capture, notices = attribution.events.capture, []

    def share(cause: str) -> float:
        return max(d.causes.get(cause, 0) / max(d.total_ns, 1) for d in devices)

    if not capture.has_os_calls:
        how = capture.profiler.how_to_add_os_calls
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
    pattern = attribution.scope.options.input_name
    if pattern is not None and not (attribution.states.input >= 0).any():
        message = (
            f"No range of a launching thread matches --input-name {pattern}, so none is input."
        )
        notices.append(Notice("input_name_unmatched", message))
    return notices
