"""Steps per second under any set of fixes. It holds no events, only the chains."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.edits import Modelled, Setting, in_order, take_ready_batches
from nsysan._analysis.replay.scenarios import SCENARIOS, USUAL, Link, Supply
from nsysan._analysis.replay.simulate import step_time

MANY_STEPS = 12
_BUSY = 0.9  # a GPU that computes this much has lowered its clock already, if it is going to
_MARGINS = (0.05, 0.025)  # for what the replay leaves out: from few steps, from many
# A host that often waited for its kernels launches faster once they are too short for that.
_HURRIED = (1.0, 0.85, 0.7)
_NEGLIGIBLE = 0.03
_OWNERS = {
    Spent.INPUT: Owner.INPUT_PIPELINE,
    Spent.RELEASE: Owner.BLOCKING_H2D_COPY,
    Spent.IO: Owner.BLOCKING_IO,
    Spent.WORK: Owner.HOST_BOUND,
    Spent.ALLOC: Owner.ALLOCATOR_CHURN,
    Spent.DISPATCH: Owner.LAUNCH_BOUND,
}


@dataclass(frozen=True)
class WhatIf:
    fixes: frozenset[Modelled] = frozenset()
    workers: int | None = None
    pinned_bandwidth: float | None = None
    kernel_speedup: float = 1.0
    background_ns: float = 0.0  # of writing for each step, which the loop cannot outrun

    def plus(self, fixes: Iterable[Modelled]) -> "WhatIf":
        return replace(self, fixes=self.fixes.union(fixes))

    def minus(self, fix: Modelled) -> "WhatIf":
        return replace(self, fixes=self.fixes - {fix})


@dataclass(frozen=True)
class Outcome:
    step_ns: float
    bottleneck: str
    applied: frozenset[Modelled]
    kernel_ns: float  # of a step

    @property
    def rate(self) -> float:
        return 1e9 / float(self.step_ns)


@dataclass(frozen=True)
class Refusal:
    reason: str
    replay_error: float | None = None


@dataclass
class Forecaster:
    chains: list[tuple[Chain, float]]  # with their weights
    supply: Supply
    link: Link
    setup: JobSetup
    replay_error: float
    recorded_steps: int
    calibrated: bool = False  # the profiler's share of the host's time is taken out
    _outcomes: dict[tuple[WhatIf, int, Modelled | None], Outcome] = field(default_factory=dict)

    def outcome(
        self, change: WhatIf, scenario: int = USUAL, only: Modelled | None = None
    ) -> Outcome:
        """The scenario holds for `only` one fix that shortens kernels, or for all but those."""
        if (key := (change, scenario, only)) not in self._outcomes:
            self._outcomes[key] = self._replay(*key)
        return self._outcomes[key]

    def estimate(self, change: WhatIf) -> tuple[float, float, float]:
        """Expected, low and high steps/s. Independent errors add in quadrature."""
        usual = self.outcome(change)
        margin = _MARGINS[self.recorded_steps >= MANY_STEPS] + abs(self.replay_error)
        below, above = [margin], [margin]
        for only in (None, *(fix for fix in in_order(usual.applied) if fix.shortens_kernels)):
            others = (number for number in range(len(SCENARIOS)) if number != USUAL)
            rates = [usual.rate, *(self.outcome(change, number, only).rate for number in others)]
            below.append(usual.rate / min(rates) - 1)
            above.append(max(rates) / usual.rate - 1)
        return (
            usual.rate,
            usual.rate / (1 + math.hypot(*below)),
            usual.rate * (1 + math.hypot(*above)),
        )

    def _replay(self, change: WhatIf, varied: int, only: Modelled | None) -> Outcome:
        number = USUAL if only else varied
        scenario, supply = SCENARIOS[number], self.supply
        setting = Setting(
            scenario,
            pinned_rate=change.pinned_bandwidth or self.link.rates[number],
            had_workers=supply.has_workers,
            has_workers=supply.has_workers or any(fix.adds_workers for fix in change.fixes),
            pins=supply.pinned or any(fix.pins_batches for fix in change.fixes),
            input_named=bool(self.setup.loader and self.setup.loader.named),
        )
        applied: set[Modelled] = set()
        replays, kernel_ns = [], 0.0
        for recorded, weight in self.chains:
            chain = recorded.copy()
            rows = chain.rows
            for fix in in_order(change.fixes):
                own = number if not fix.shortens_kernels else varied if fix is only else USUAL
                if fix.edit and fix.edit(chain, replace(setting, scenario=SCENARIOS[own])):
                    applied.add(fix)
            if supply.starved:  # those waits follow from the supply, and grow as the rest shrinks
                take_ready_batches(chain, setting)
            rows.host *= scenario.host
            kernels = chain.where(RowKind.KERNEL, RowKind.GRAPH)
            if any(fix.shortens_kernels for fix in applied):
                unhurried = recorded.rows.host.sum() < _BUSY * chain.measured_ns
                rows.host[:, Spent.DISPATCH] *= _HURRIED[number] if unhurried else 1
            resting = recorded.rows.duration[kernels].sum() < _BUSY * chain.measured_ns
            slower = scenario.throttle if resting and applied else 1
            rows.duration[kernels] *= slower / change.kernel_speedup
            kernel_ns += weight * rows.duration[kernels].sum() / chain.steps
            replays.append((weight, step_time(chain), chain))
        step_ns = sum(weight * ns for weight, ns, _ in replays)
        fixed = any(fix.adds_workers for fix in applied)
        limit = supply.limit_ns(scenario, fixed=fixed, workers=change.workers, pins=setting.pins)
        if supply.starved:
            limit *= scenario.host
        limit, owner = max((limit, Owner.INPUT_PIPELINE), (change.background_ns, Owner.BLOCKING_IO))
        if limit > step_ns:
            return Outcome(limit, owner.id, frozenset(applied), kernel_ns)
        fastest = min(ns for _, ns, _ in replays)
        _, ns, chain = max(
            replays, key=lambda each: each[0] * (each[1] - (1 - _NEGLIGIBLE) * fastest)
        )
        return Outcome(step_ns, find_bottleneck(chain, ns), frozenset(applied), kernel_ns)


def find_bottleneck(chain: Chain, step_ns: float) -> str:
    rows, total = chain.rows, step_ns * chain.steps
    computing = chain.where(RowKind.KERNEL, RowKind.GRAPH, RowKind.DEVICE_COPY)
    exposed = np.isin(rows.stream, rows.stream[computing]) * rows.duration
    up, down = chain.where(RowKind.BATCH, RowKind.UPLOAD), chain.where(RowKind.DOWNLOAD)
    lost: Counter[Owner] = Counter()
    lost[Owner.BLOCKING_H2D_COPY] = exposed[up & rows.pageable].sum()
    lost[Owner.BLOCKING_D2H_COPY] = exposed[down & rows.pageable].sum()
    lost[Owner.UNOVERLAPPED_COPY] = exposed[(up | down) & ~rows.pageable].sum()
    lost[Owner.BLOCKING_IO] = exposed[chain.where(RowKind.SAVE)].sum()
    idle = total - (rows.duration + rows.spacing)[computing].sum() - lost.total()

    host = rows.host.sum(axis=0)
    spent = max(_OWNERS, key=lambda each: host[each])
    owner = _OWNERS[spent]
    waits = rows.mode != Mode.FREE_RUNNING
    if spent in (Spent.WORK, Spent.DISPATCH) and host.sum() < 0.9 * total:
        # The host has time to spare, so something stops it from running ahead.
        drains = [(RowKind.FREE, Owner.ALLOCATOR_CHURN), (RowKind.SYNC, Owner.HOST_SYNC)]
        drains += [(RowKind.DOWNLOAD, Owner.BLOCKING_D2H_COPY)]
        drains += [
            (RowKind.BATCH, Owner.BLOCKING_H2D_COPY),
            (RowKind.UPLOAD, Owner.BLOCKING_H2D_COPY),
        ]
        owner = next((o for part, o in drains if (waits & chain.where(part)).any()), owner)
        if owner == _OWNERS[spent] and rows.duration[up | down].sum() > 0.9 * total:
            owner = Owner.UNOVERLAPPED_COPY
    lost[owner] += idle
    ((owner, ns),) = lost.most_common(1)
    return owner.id if ns >= _NEGLIGIBLE * total else "compute"
