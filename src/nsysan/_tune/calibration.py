"""Time a job with no profiler, for `profile --calibrate`."""

import math
from collections.abc import Callable

from nsysan._base.progress import stage
from nsysan._base.units import figure
from nsysan._capture.launch import Launcher, Permissions
from nsysan._tune.inside.messages import Order
from nsysan._tune.runs import RunFailed, Runner, ending_as_interrupt

_SECONDS = 2.0


def time_unprofiled(
    command: list[str],
    warmup: int,
    steps: int,
    permissions: Permissions,
    say: Callable[[str], None],
) -> float | None:
    """Steps per second. None if the job cannot be timed, which is no reason not to record it."""
    order = Order(checked=False, warmup=warmup, steps=steps, seconds=_SECONDS)
    say("Timing it without a profiler. That run is ended after a few seconds of steps.")
    with (
        Launcher(permissions) as launcher,
        ending_as_interrupt(),
        stage("Timing the job"),
    ):
        try:
            report = Runner(command, launcher).time(order, math.inf)
        except RunFailed as failure:
            say(f"There is no calibration: the program {failure}")
            return None
    say(f"{figure(report.rate)} steps/s without a profiler, over {report.steps} steps.")
    say(f"Isolation of that run: {launcher.isolation}.")
    return report.rate
