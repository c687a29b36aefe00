"""Kernels by what they do, for a setting to shorten: a trace's totals, or the rows of a replay."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nsysan._analysis.measure.kernel_work import among
from nsysan._base.arrays import Array
from nsysan._model.gpus import TensorCores
from nsysan._model.kernels import Precision, Work

WIDE = (Precision.FLOAT32, Precision.TF32)
NARROW = tuple(each for each in Precision if each >= Precision.FLOAT16)
_SHORTEST_NS = 4_000  # so much of a kernel is its start and end, whatever it computes


class Factor(NamedTuple):
    """Time after a change, over time before it, in each scenario."""

    bad: float
    usual: float
    good: float


@dataclass
class Mix:
    """Settings edit the columns in place, so that each sees what the others have made of them."""

    work: Array
    precision: Array
    duration: Array
    count: Array  # kernels in each row
    launches: Array  # how many launches the row takes after the change, for each before
    tensor_cores: TensorCores | None
    scenario: int

    def of(self, *works: Work) -> Array:
        return among(self.work, *works)

    def held_in(self, *precisions: Precision) -> Array:
        return np.isin(self.precision, precisions)

    def time(self, which: Array) -> float:
        return float(self.duration[which].sum())

    def speed_up(self, which: Array, factor: Factor) -> None:
        """The same kernels do their work faster."""
        fixed = np.minimum(self.duration[which], _SHORTEST_NS * self.count[which])
        self.duration[which] = fixed + (self.duration[which] - fixed) * factor[self.scenario]

    def fuse(self, which: Array, time: Factor, launches: Factor) -> None:
        """Fewer kernels do their work."""
        self.duration[which] *= time[self.scenario]
        self.launches[which] *= launches[self.scenario]
