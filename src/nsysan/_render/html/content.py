"""What a page is made from. None of it holds on to a trace's events."""

from dataclasses import dataclass

from nsysan._analysis.timeline.heat import HeatMap
from nsysan._analysis.timeline.model import Timeline
from nsysan._model import Capture
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.measures import Gap, Kernel, Range
from nsysan._results.ranks import Ranks


@dataclass(frozen=True)
class RunContent:
    name: str
    repeats: int  # this run is the median of so many
    diagnosis: Diagnosis
    capture: Capture
    step_source: str | None
    gaps: list[tuple[int, Gap]]  # the longest, each with its device
    gap_count: int
    kernels: list[Kernel]
    ranges: list[Range]
    timeline: Timeline
    ranks: Ranks | None  # if the trace holds several
    heat: HeatMap | None
