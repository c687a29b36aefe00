"""A map of ranks by steps, with runs of steps averaged where there are many."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.timeline.steps import BARS
from nsysan._intervals import Array
from nsysan._results.ranks import Ranks


@dataclass(frozen=True)
class HeatMap:
    ranks: list[str]
    steps: list[str]  # the first of each column
    together: int  # steps in a column
    waiting_ns: Array  # these three are means, rank by column
    compute_ns: Array
    length_ns: Array


def heat_map(job: Ranks) -> HeatMap | None:
    rows = {rank.name: rank.by_step for rank in job.ranks if rank.by_step}
    if not rows or not job.steps:
        return None
    together = -(-len(job.steps) // BARS)
    starts = np.arange(0, len(job.steps), together)
    counts = np.diff(starts, append=len(job.steps))
    waiting, compute, length = (
        np.array([np.add.reduceat(getattr(row, key), starts) // counts for row in rows.values()])
        for key in ("waiting_ns", "compute_ns", "length_ns")
    )
    return HeatMap(list(rows), job.steps[::together], together, waiting, compute, length)
