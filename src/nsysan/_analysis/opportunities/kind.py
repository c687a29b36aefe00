"""What every opportunity consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsysan._analysis.opportunities.mix import Mix
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Setting
from nsysan._analysis.replay.forecaster import KernelFix
from nsysan._analysis.replay.scenarios import SCENARIOS
from nsysan._base.intervals import Array
from nsysan._model.gpus import TensorCores
from nsysan._model.kernels import Work


class Job(NamedTuple):
    framework: str | None
    training: bool
    tensor_cores: TensorCores | None
    trainer: str | None = None

    @property
    def pytorch(self) -> bool:
        return self.framework == "pytorch"


class Remedy(NamedTuple):
    text: str
    code: str | None = None


@dataclass(frozen=True, eq=False)
class OpportunityKind:
    id: str
    title: str
    subject: str  # the kernels that it changes, as in "96% of that is ..."
    numerics: str
    # Those kernels, in named groups. There are none if it is in use, or the GPU cannot do it.
    find: Callable[[Mix], dict[str, Array]]
    shorten: Callable[[Mix], None]
    advise: Callable[[Job], Remedy | None]  # None if the job's framework has no such setting
    order: int  # among the edits of a replay
    moot: str
    assumes: str
    partner: str | None = None  # it may pay only together with that one
    edit_host: Callable[[Chain], None] | None = None

    def apply(self, mix: Mix) -> bool:
        found = any(which.any() for which in self.find(mix).values())
        if found:
            self.shorten(mix)
        return found

    @cached_property
    def fix(self) -> Fix:
        return KernelFix(
            self.id,
            self.title,
            self._edit,
            order=self.order,
            moot=self.moot,
            assumes=self.assumes,
        )

    def _edit(self, chain: Chain, setting: Setting) -> bool:
        rows = chain.rows
        count, launches = np.ones((2, len(rows)))
        scenario = SCENARIOS.index(setting.scenario)
        mix = Mix(
            rows.work, rows.precision, rows.duration, count, launches, chain.tensor_cores, scenario
        )
        if not self.apply(mix):
            return False
        # cuBLAS clears its workspace before many a product, and no longer does once that is gone.
        clears = np.flatnonzero(chain.where(RowKind.DEVICE_COPY)[:-1])
        launches[clears] = np.where(mix.of(Work.FUSED_ATTENTION), launches, 1)[clears + 1].clip(
            max=1
        )
        dispatch = rows.host[:, Spent.DISPATCH]
        usual = np.median(dispatch[chain.where(RowKind.KERNEL)])
        dispatch[:] = dispatch * launches.clip(max=1) + usual * (launches - 1).clip(0)
        rows.spacing[launches != 1] = chain.usual_spacing * launches[launches != 1]
        if self.edit_host:
            self.edit_host(chain)
        return True
