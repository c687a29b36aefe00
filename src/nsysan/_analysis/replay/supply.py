"""How fast batches can be made: a limit on steps/s that lies outside the chain."""

from dataclasses import dataclass

from nsysan._analysis.causes.loader import workers_needed
from nsysan._analysis.replay.scenarios import SCENARIOS, Scenario


@dataclass(frozen=True)
class Supply:
    """Times are for one step."""

    load_ns: float  # in the training process
    step_ns: float
    batch_bytes: float
    has_workers: bool
    workers: int | None
    starved: bool  # the workers set the pace now
    pinned: bool
    cores: int | None

    def work_ns(self, scenario: Scenario) -> float | None:
        """What one worker would need."""
        if not self.has_workers:
            return scenario.worker * self.load_ns
        return self.workers * self.step_ns if self.starved and self.workers else None

    def enough_workers(self, scenario: Scenario, step_ns: float) -> int | None:
        if (work := self.work_ns(scenario)) is None:
            return None
        needed = workers_needed(work, step_ns, self.workers)
        return min(needed, self.cores or needed)

    def limit_ns(
        self, scenario: Scenario, *, fixed: bool, workers: int | None, pins: bool
    ) -> float:
        """`workers` is None for as many as it takes, up to one a core."""
        limit = self.step_ns if self.starved and not fixed else 0.0
        counts = [count for count in (workers, self.cores) if count]
        if fixed and counts and (work := self.work_ns(scenario)) is not None:
            limit = work / min(counts)
        if pins and (fixed or self.has_workers):
            pinning = scenario.pin_thread_ns_per_byte * self.batch_bytes
            if self.pinned and self.has_workers:  # at worst, the pin thread only just keeps up
                worst = SCENARIOS[0].pin_thread_ns_per_byte
                pinning = min(pinning, self.step_ns * scenario.pin_thread_ns_per_byte / worst)
            limit = max(limit, pinning)
        return limit
