"""What one trace cannot tell, as three sets of values: bad luck, the usual, good luck."""

import re
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.loader import WORKER_SLOWDOWN
from nsysan._model import Direction, Events, Memory

_TELLING_BYTES = 4 * 2**20  # a smaller copy shows its latency, not the link
# GB/s that a pinned copy reaches over 16 lanes of PCIe 5, 4 and 3, and over NVLink-C2C.
_LINKS = [
    (re.compile(r"\bG[HB]\d00\b"), 350.0),
    (re.compile(r"\b([HB]\d00|H20)\b|Blackwell|RTX 50\d0"), 55.0),
    (re.compile(r"\b(A\d{1,4}G?|L\d{1,2}S?)\b|RTX [34]0\d0|\bAda\b"), 25.0),
    (re.compile(r"\b([VP]100|T4|P40?|K80)\b|RTX 20\d0|GTX|TITAN|Quadro"), 12.0),
]


@dataclass(frozen=True)
class Scenario:
    host: float  # all host time, against the trace: identical runs differ by this much
    shared_copy: float  # a pageable copy from a worker's memory, against an ordinary one
    shared_release: float
    worker: float  # a worker's time for a batch, against the training process's
    pin_in_process: float  # against the pageable copy that it replaces
    pin_thread_ns_per_byte: float
    graph_spacing_ns: float
    snapshot: bool  # a background save still copies its data on the compute stream


SCENARIOS = (
    Scenario(1.12, 1.9, 3.5, WORKER_SLOWDOWN[2], 1.0, 0.3, 1_500, snapshot=True),
    Scenario(1.0, 1.4, 3.0, WORKER_SLOWDOWN[1], 0.5, 0.25, 500, snapshot=False),
    Scenario(0.89, 1.0, 2.0, WORKER_SLOWDOWN[0], 0.2, 0.1, 0, snapshot=False),
)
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
