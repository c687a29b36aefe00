"""Time whole processes, as a user waits for them."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure(command: list[str | Path], environment: dict[str, str]) -> Cost:
    """A command that fails stops the benchmark: an error is quick, but it is no result."""
    with tempfile.TemporaryFile() as output, ThreadPoolExecutor(1) as watcher:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        together = watcher.submit(_peak_with_children, process.pid, ended := threading.Event())
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            said = output.read()[-2000:].decode(errors="replace")
            sys.exit(f"{' '.join(map(str, command))} failed:\n{said}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(peak, together.result()))


def _peak_with_children(pid: int, ended: threading.Event) -> int:
    """The OS keeps only the peak of the largest process."""
    peak = 0
    while not ended.wait(0.25):
        with suppress(psutil.Error):
            family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
    return peak


def seconds_of_others() -> float:
    """The CPU time that other programs have had since the machine started."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])


def typical(costs: list[Cost]) -> Cost:
    """The median time and the highest peak."""
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
        max(cost.peak_bytes for cost in costs),
    )
