"""What a profile of the job says to try, and what it predicts."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nsysan._analysis.diagnose.predict import Request
from nsysan._base.errors import NsysanError
from nsysan._capture.hook.messages import Order, Report
from nsysan._capture.locate import find_nsys
from nsysan._model.options import Options
from nsysan._session.session import Session
from nsysan._tune.choice import Choice
from nsysan._tune.judge import LEAST_GAIN

_WARMUP, _STEPS, _QUEUES = 20, 40, 3


def recorded(order: Order, nsys: str | None, timed: Report) -> Order:
    """It captures the steps that were timed, or outlasts the queue."""
    found, loader = "", timed.facts.loader
    with suppress(NsysanError):
        found = str(find_nsys(nsys))
    queue = loader.num_workers * loader.prefetch_factor if loader and not timed.ended else 0
    return replace(
        order,
        timed=False,
        warmup=min(timed.skipped, _WARMUP),
        steps=max(min(timed.steps, _STEPS), _QUEUES * queue),
        command=[sys.executable, "-P", "-m", f"{__package__}.recording", found, *order.command],
    )


class Profile:
    def __init__(self, trace: Path, choice: Choice, steps_per_s: float | None) -> None:
        """`choice` was in place, and gave `steps_per_s` without a profiler."""
        self.session, self._choice = Session(trace, Options(cache=False)), choice
        events = self.session.events
        events.capture = replace(events.capture, unprofiled_steps_per_s=steps_per_s)
        self.diagnosis = found = self.session.diagnosis
        self.ceiling = found.ceiling_steps_per_s
        self.planned = {step.fix for step in found.plan}
        #: The fixes that it points to.
        self.named = self.planned | {
            each.id for each in found.opportunities if (each.gain or LEAST_GAIN) >= LEAST_GAIN
        }
        for finding in found.findings:
            self.named |= set(finding.fixes if finding.share >= LEAST_GAIN - 1 else ())

    def predict(self, choice: Choice) -> float | None:
        new = [fix for fix in choice.fixes if fix not in self._choice.fixes]
        if not new or not all(fix.edit for fix in new):
            return None
        count = choice.count if any(fix.counted for fix in new) else None
        request = Request(tuple(fix.id for fix in new), count)
        return self.session.predict(request).steps_per_s.expected
