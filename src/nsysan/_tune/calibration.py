"""Time a job with no profiler, for `profile --calibrate`."""

import math
from collections.abc import Callable

from nsysan._base.progress import stage
from nsysan._base.units import figure
from nsysan._capture.hook.messages import Order
from nsysan._capture.launch import Permissions, Sandbox
from nsysan._capture.options import RecordOptions
from nsysan._capture.programs import Program
from nsysan._tune.runs import RunFailed, Runner, ending_as_interrupt

_SECONDS = 2.0


def time_unprofiled(
    program: Program, options: RecordOptions, permissions: Permissions, say: Callable[[str], None]
) -> float | None:
    """Steps per second. None if the job cannot be timed, which is no reason not to record it."""
    warmup, steps = options.counts
    order = Order(
        checked=False, warmup=warmup, steps=steps, seconds=_SECONDS, command=program.command
    )
    say("Timing it without a profiler. That run is ended after a few seconds of steps.")
    with (
        Sandbox(permissions) as sandbox,
        ending_as_interrupt(),
        stage("Timing the job"),
    ):
        try:
            report = Runner(sandbox).time(order, math.inf)
        except RunFailed as failure:
            say(f"There is no calibration: the program {failure}")
            return None
    say(f"{figure(report.rate)} steps/s without a profiler, over {report.steps} steps.")
    say(f"Isolation of that run: {sandbox.isolation}.")
    return report.rate
