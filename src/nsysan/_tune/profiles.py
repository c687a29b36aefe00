"""What a profile of the job says to try, and what it predicts."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nsysan._analysis.diagnose.predict import Request
from nsysan._analysis.findings.registry import FIXES
from nsysan._base.errors import NsysanError
from nsysan._capture.locate import find_nsys
from nsysan._model.options import Options
from nsysan._session.session import Session
from nsysan._tune.inside.messages import Report
from nsysan._tune.judge import LEAST_GAIN

_WARMUP, _STEPS, _QUEUES = 20, 40, 3


def profile_command(command: list[str], folder: Path, nsys: str | None, timed: Report) -> list[str]:
    """It captures the first of the steps that were timed, or enough to outlast the queue."""
    try:
        profiler = ["--nsys", str(find_nsys(nsys))]
    except NsysanError:
        profiler = ["--profiler", "torch"]
    queue = timed.loader.workers * timed.loader.prefetch if timed.loader else 0
    steps = max(min(timed.steps, _STEPS), 0 if timed.ended else _QUEUES * queue)
    own = [sys.executable, "-P", "-m", "nsysan", "profile", "-o", str(folder), *profiler]
    counts = ["--warmup", str(min(timed.skipped, _WARMUP)), "--steps", str(steps)]
    return [*own, *counts, "--stop-after-capture", "--", *command]


class Profile:
    def __init__(self, trace: Path, fixes: frozenset[str], steps_per_s: float | None) -> None:
        """`fixes` were in place, and gave `steps_per_s` without a profiler."""
        self._session, self._fixes = Session(trace, Options(cache=False)), fixes
        events = self._session.events
        events.capture = replace(events.capture, unprofiled_steps_per_s=steps_per_s)
        self.diagnosis = found = self._session.diagnosis
        self.ceiling = found.ceiling_steps_per_s
        self.planned = {step.fix for step in found.plan}
        #: The fixes that it points to.
        self.named = self.planned | {
            each.id for each in found.opportunities if (each.gain or LEAST_GAIN) >= LEAST_GAIN
        }
        for finding in found.findings:
            self.named |= set(finding.fixes if finding.share >= LEAST_GAIN - 1 else ())

    def predict(self, fixes: Iterable[str], workers: int | None = None) -> float | None:
        new = {"loader_workers" if fix == "persistent_workers" else fix for fix in fixes}
        new = (new - self._fixes) & FIXES.keys()
        # The replay's graph holds the whole step, and tune's only the model.
        if not new or "cuda_graph" in new:
            return None
        count = workers if "loader_workers" in new else None
        return self._session.predict(Request(tuple(sorted(new)), count)).steps_per_s.expected
