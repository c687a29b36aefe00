"""What a page is made from. None of it holds on to a trace's events."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.events import Capture
from nsysan._render.html import words
from nsysan._render.html.flame import Flames
from nsysan._render.timeline.listed import folded
from nsysan._render.timeline.model import TONES, Timeline
from nsysan._render.timeline.steps import BARS
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.measures import Gap, Kernel, Range
from nsysan._results.ranks import Ranks

KERNELS, RANGES = 50, 100  # rows of their tables
_MEMBERS = 3


@dataclass(frozen=True)
class HeatMap:
    ranks: list[str]
    steps: list[str]  # the first of each column
    together: int  # steps in a column
    edges: Array  # of each rank's columns, on its own clock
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
    edges = np.array(
        [[*r.start_ns[::together], r.start_ns[-1] + r.length_ns[-1]] for r in rows.values()]
    )
    return HeatMap(list(rows), job.steps[::together], together, edges, waiting, compute, length)


@dataclass(frozen=True)
class RunContent:
    name: str
    rank: str | None  # which one, on the page of a job
    repeats: int  # this run is the median of so many
    diagnosis: Diagnosis
    capture: Capture
    step_source: str | None
    gaps: list[tuple[int, Gap]]  # the longest, each with its device; a cause may be `peer`
    gap_count: int
    kernels: list[Kernel]
    ranges: list[Range]
    timeline: Timeline
    flames: Flames
    ranks: Ranks | None  # if the trace holds several
    heat: HeatMap | None
    gpus_of: dict[int, list[int]]  # by pid, where there are several to tell apart

    @cached_property
    def findable(self) -> set[str]:
        """The names that a search of its timeline finds. Nothing else is made a link to it."""
        found = set()
        for lane in (lane for group in self.timeline.groups for lane in group.lanes):
            names = [self.timeline.names[name][0] for name in np.unique(lane.marks.name).tolist()]
            found |= {*names, *map(folded, names)}
            if lane.kind in ("kernels", "copies", "idle"):
                tones = [TONES[tone] for tone in np.unique(lane.marks.tone).tolist()]
                tones += ["idle"] * (lane.kind == "idle" and bool(tones))
                found |= {words.LABELS[tone] for tone in tones}
        return found - {""}


def fold_numbered(ranges: list[Range]) -> list[Range]:
    """A numbered name that recurs, such as `layer 2`, keeps its own row."""
    rows, families = [], defaultdict(list)
    for item in ranges:
        if item.count == 1:
            families[folded(item.name)].append(item)
        else:
            rows.append(item)
    for name, members in families.items():
        if len(members) < _MEMBERS:
            rows += members
            continue
        sums = [
            sum(getattr(m, key) for m in members) for key in ("host_ns", "gpu_ns", "operations")
        ]
        crossing = any(member.cross_thread for member in members)
        rows.append(Range(name, len(members), sums[0], sums[1], sums[2], crossing))
    return sorted(rows, key=lambda row: (-row.gpu_ns, -row.host_ns))
