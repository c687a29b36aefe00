"""A fix that shortens kernels. Where it pays, it is an opportunity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.mix import Mix
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.edits import Setting
from nsysan._analysis.replay.scenarios import SCENARIOS
from nsysan._base.arrays import Array
from nsysan._model.kernels import Work


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelFix(Fix):
    subject: str  # the kernels that it changes, as in "96% of that is ..."
    # Those kernels, in named groups. There are none if it is in use, or the GPU cannot do it.
    find: Callable[[Mix], dict[str, Array]]
    shorten: Callable[[Mix], None]
    edit_host: Callable[[Chain], None] | None = None
    shortens_kernels: bool = True

    def __post_init__(self) -> None:
        vars(self)["edit"] = self._edit

    def apply(self, mix: Mix) -> bool:
        found = any(which.any() for which in self.find(mix).values())
        if found:
            self.shorten(mix)
        return found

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
