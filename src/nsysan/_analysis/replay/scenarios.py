"""What lies outside a chain: the link and the supply of batches, with bad, usual and good luck."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from nsysan._analysis.causes.loader import WORKER_SLOWDOWN, workers_needed
from nsysan._model.events import Direction, Events, Memory

_TELLING_BYTES = 4 * 2**20  # a smaller copy shows its latency, not the link
# GB/s that a pinned copy reaches over 16 lanes of PCIe 5, 4 and 3, and over NVLink-C2C.
_LINKS = [
    (re.compile(r"\bG[HB]\d00\b"), 350.0),
    (re.compile(r"\b([HB]\d00|H20)\b|Blackwell|RTX 50[5-9]0"), 55.0),
    (re.compile(r"\b(A\d{1,4}G?|L\d{1,2}S?)\b|RTX [34]0[5-9]0|\bAda\b"), 25.0),
    (re.compile(r"\b([VP]100|T4|P40?|K80)\b|RTX 20\d0|GTX|TITAN|Quadro"), 12.0),
]


@dataclass(frozen=True)
class Scenario:
    host: float  # all host time, against the trace: identical runs differ by this much
    throttle: float  # kernel time on a GPU that is now kept busy, and may lower its clock
    shared_copy: float  # a pageable copy from a worker's memory, against an ordinary one
    shared_release: float
    worker: float  # a worker's time for a batch, against the training process's
    pin_in_process: float  # against the pageable copy that it replaces
    pin_thread_ns_per_byte: float
    graph_spacing_ns: float
    graph_skips_ns: float  # shorter host work between kernels is the framework's: not replayed
    graph_keeps_inferred_input: bool  # it may as well be the tail of the step before
    snapshot: bool  # a background save still copies its data on the compute stream


_VALUES: dict[str, tuple[Any, Any, Any]] = {
    "host": (1.12, 1.0, 0.89),
    "throttle": (1.06, 1.0, 1.0),
    "shared_copy": (1.9, 1.4, 1.0),
    "shared_release": (3.5, 3.0, 2.0),
    "worker": WORKER_SLOWDOWN[::-1],
    "pin_in_process": (1.0, 0.5, 0.2),
    "pin_thread_ns_per_byte": (0.3, 0.25, 0.1),
    "graph_spacing_ns": (1_500, 500, 0),
    "graph_skips_ns": (1e6, 2e6, 5e6),
    "graph_keeps_inferred_input": (True, True, False),
    "snapshot": (True, False, False),
}
SCENARIOS = tuple(Scenario(**{key: row[n] for key, row in _VALUES.items()}) for n in range(3))
USUAL = 1


@dataclass(frozen=True)
class Link:
    """Bytes a nanosecond, which is GB/s, in each scenario."""

    rates: tuple[float, float, float]
    source: str


def find_link(events: Events, gpu: str | None) -> Link:
    copies = events.copies
    crosses = np.isin(copies.direction, (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST))
    pinned = copies[crosses & (copies.memory == Memory.PINNED) & (copies.bytes >= _TELLING_BYTES)]
    if len(pinned):
        elapsed = (events.ops.end[pinned.op] - events.ops.start[pinned.op]).clip(1)
        rate = float(np.median(pinned.bytes / elapsed))
        return Link((0.85 * rate, rate, 1.05 * rate), "as the pinned copies in this trace do")
    for pattern, rate in _LINKS:
        if gpu and pattern.search(gpu):  # the slot may be a generation older than the GPU
            return Link((rate / 2, rate, 1.05 * rate), f"going by the link of the {gpu}")
    return Link((12.0, 25.0, 55.0), "a guess, since the GPU's link is not known")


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
