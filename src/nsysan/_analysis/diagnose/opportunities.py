"""Which opportunities are open, and what each gives on top of the plan and those before it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import Mix
from nsysan._analysis.fixes.registry import OPPORTUNITIES
from nsysan._analysis.ledger.program import ProgramKind
from nsysan._analysis.measure.kernels import Use
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.forecaster import Forecaster, Refusal, WhatIf
from nsysan._analysis.replay.scenarios import SCENARIOS, USUAL
from nsysan._base.arrays import Array
from nsysan._base.units import duration, percent
from nsysan._model.gpus import TensorCores, find_tensor_cores
from nsysan._model.kernel_names import kernel_type
from nsysan._model.kernels import KINDS, Work
from nsysan._model.thresholds import LOSING
from nsysan._results.advice import Advice, Estimate, Opportunity

LEAST_SAVING = 0.05  # of compute time


class _Totals:
    """One device's kernels, under any set of opportunities."""

    def __init__(self, uses: list[Use], tensor_cores: TensorCores | None) -> None:
        self.tensor_cores = tensor_cores
        rows = [(u.work, kernel_type(u.name).precision, u.total_ns, u.launches) for u in uses]
        self._columns = np.array(rows, np.int64).reshape(-1, 4).T

    def mix(self) -> Mix:
        work, precision, time, count = self._columns.copy()
        launches = np.ones(len(work))
        return Mix(work, precision, time.astype(float), count, launches, self.tensor_cores, USUAL)

    def time(
        self,
        kinds: Iterable[KernelFix] = (),
        varied: KernelFix | None = None,
        scenario: int = USUAL,
    ) -> float:
        mix = self.mix()
        for kind in sorted(kinds, key=lambda each: each.order):
            mix.scenario = scenario if kind is varied else USUAL
            kind.apply(mix)
        return float(mix.duration.sum())

    def pays(self, kind: KernelFix) -> bool:
        bases = [[], [each for each in OPPORTUNITIES if each.id in kind.partners]]
        saved = max(self.time(base) - self.time([*base, kind]) for base in bases)
        return saved > LEAST_SAVING * self.time()

    def speedup(self, before: list[KernelFix], kind: KernelFix) -> Estimate:
        """Only its own factors vary."""
        gains = [
            self.time(before) / self.time([*before, kind], kind, scenario)
            for scenario in range(len(SCENARIOS))
        ]
        return Estimate(gains[USUAL], min(gains), max(gains))


def find_opportunities(
    scope: Scope,
    uses: list[Use],
    program: ProgramKind,
    forecaster: Callable[[], Forecaster | Refusal] | None,
    planned: WhatIf,
) -> list[Opportunity]:
    """For the device that sets the pace. Without a forecaster there are no speeds."""
    device = scope.main_device
    uses = [use for use in uses if use.device == device and use.work != Work.COMMUNICATION]
    cores = find_tensor_cores(scope.events.devices[device], (use.name for use in uses))
    totals = _Totals(uses, cores)
    program = replace(program, has_bfloat16=bool(cores and cores.ampere))
    recorded, steps = totals.mix(), scope.step_count(device)
    in_plan = sorted(fix.id for fix in planned.fixes)
    found: list[Opportunity] = []
    before: list[KernelFix] = []
    turns = list(OPPORTUNITIES)
    for kind in turns:
        if not ((remedy := kind.advise(program)).detail and totals.pays(kind)):
            continue
        if kind.slow_start and program.generates:  # a cache that grows is compiled for each token
            continue
        groups = kind.find(recorded)
        cost = round(sum(map(recorded.time, groups.values())))
        change = planned.plus([*before, kind])
        earlier = dict.fromkeys([*in_plan, *(each.id for each in before)])
        speed, gain, bottleneck = Estimate(None, None, None), None, None
        if forecaster and isinstance(model := forecaster(), Forecaster):
            speed, bottleneck = Estimate(*model.estimate(change)), model.outcome(change).bottleneck
            gain = model.outcome(change).rate / model.outcome(change.minus(kind)).rate
            if gain < LOSING:  # It may pay on top of the others, so it gets one more turn.
                turns += [kind] * (turns.count(kind) == 1)
                continue
        found.append(
            Opportunity(
                kind.id,
                kind.title,
                scope.events.devices[device].id,
                cost_ns=cost,
                cost_per_step_ns=cost // steps if steps else None,
                share=cost / totals.time(),
                subject=kind.subject,
                evidence=_evidence(recorded, groups, steps),
                changes_numerics=True,
                numerics=kind.numerics or "",
                advice=Advice(kind.id, remedy.detail, remedy.code),
                after=[each for each in earlier if each != kind.id],
                compute_speedup=totals.speedup(before, kind),
                steps_per_s=speed,
                gain=gain,
                bottleneck=bottleneck,
                kinds=_by_kind(recorded, groups),
            )
        )
        before.append(kind)
    return found


def _by_kind(mix: Mix, groups: dict[str, Array]) -> dict[str, float]:
    whole = float(mix.duration.sum())
    times = {k.id: sum(mix.time(g & mix.of(*k.works)) for g in groups.values()) for k in KINDS}
    return {kind: ns / whole for kind, ns in times.items() if ns}


def _evidence(mix: Mix, groups: dict[str, Array], steps: int | None) -> list[str]:
    whole, each = float(mix.duration.sum()), " a step" if steps else ""
    times = {name: mix.time(which) for name, which in groups.items()}
    return [
        f"{duration(ns / (steps or 1))}{each} in {name}: {percent(ns / whole)} of compute, "
        f"{mix.count[groups[name]].sum() / (steps or 1):,.0f} launches."
        for name, ns in sorted(times.items(), key=lambda item: -item[1])
        if ns >= 0.01 * whole
    ]


def but_clause(opportunities: list[Opportunity]) -> str:
    """What to say of a busy GPU: the kernels of the opportunity that gains the most."""
    top = max(opportunities, key=lambda each: each.compute_speedup.expected or 1 + each.share)
    return f"but {percent(top.share)} of that is {top.subject}."
