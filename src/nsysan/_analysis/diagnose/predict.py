"""Steps per second after the fixes that the user names, and what that rests on."""

from dataclasses import dataclass

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.registry import PREDICTED
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.edits import in_order
from nsysan._analysis.replay.forecaster import MANY_STEPS, Forecaster, Refusal, WhatIf
from nsysan._analysis.replay.scenarios import SCENARIOS, USUAL
from nsysan._base.errors import NsysanError
from nsysan._base.units import duration, figure, percent, plural
from nsysan._results.advice import Estimate
from nsysan._results.diagnosis import FixEffect, Prediction, rate_range

_MOST = 10_000
_NOTICEABLE = 0.005
_ON_TENSOR_CORES = {"tf32", "mixed_precision"}
_BAD, _USUAL, _GOOD = SCENARIOS


@dataclass(frozen=True)
class Request:
    """Checked before any file is read."""

    fixes: tuple[str, ...] = ()
    workers: int | None = None
    pinned_bandwidth: float | None = None  # GB/s
    kernel_speedup: float = 1.0

    def __post_init__(self) -> None:
        for fix in self.fixes:
            if fix not in PREDICTED:
                raise NsysanError(f"There is no fix {fix!r}. Choose from: {', '.join(PREDICTED)}.")
        limits = [
            ("--workers", self.workers, 1),
            ("--pinned-bandwidth (in GB/s)", self.pinned_bandwidth, 0.01),
            ("--kernel-speedup", self.kernel_speedup, 0.01),
        ]
        for flag, value, least in limits:
            if value is not None and not least <= value <= _MOST:
                raise NsysanError(f"{flag} must be from {least} to {_MOST}, not {value}.")
        if not self.all_fixes and self.kernel_speedup == 1:
            raise NsysanError(
                "Say what to change: --kernel-speedup X, or --fix with any of "
                f"{', '.join(PREDICTED)}. `nsysan diagnose` chooses fixes itself."
            )

    @property
    def all_fixes(self) -> list[Fix]:
        """A number of workers implies their fix."""
        implied = [fix for fix in PREDICTED.values() if fix.counted and self.workers is not None]
        return list(dict.fromkeys([*(PREDICTED[fix] for fix in self.fixes), *implied]))


def predict(scope: Scope, forecaster: Forecaster | Refusal, request: Request) -> Prediction:
    about = scope.info, scope.window, scope_notices(scope)
    if isinstance(forecaster, Refusal):
        reason, error = forecaster.reason, forecaster.replay_error
        nothing = Estimate(None, None, None)
        return Prediction(
            *about, nothing, f"Cannot predict. {reason}", [], [], None, reason, error, None
        )
    change = WhatIf(
        frozenset(request.all_fixes),
        request.workers,
        request.pinned_bandwidth,
        request.kernel_speedup,
    )
    expected, low, high = forecaster.estimate(change)
    outcome = forecaster.outcome(change)
    gain = expected / forecaster.outcome(WhatIf()).rate
    effect = "no change" if abs(gain - 1) < _NOTICEABLE else f"{gain:.2f}× the steady speed now"
    return Prediction(
        *about,
        steps_per_s=Estimate(expected, low, high),
        summary=(
            f"About {figure(expected)} steps/s ({rate_range(low, high)}): {effect}. "
            f"The bottleneck is then {outcome.bottleneck}."
        ),
        fixes=[_effect(forecaster, change, fix) for fix in request.all_fixes],
        assumptions=list_assumptions(forecaster, change),
        bottleneck=outcome.bottleneck,
        cannot_predict=None,
        replay_error=forecaster.replay_error,
        replayed_steps=sum(chain.steps for chain, _ in forecaster.chains),
    )


def _effect(forecaster: Forecaster, change: WhatIf, fix: Fix) -> FixEffect:
    outcome = forecaster.outcome(change)
    if fix not in outcome.applied:
        return FixEffect(fix.id, False, None, f"Does not apply: {fix.moot}.")
    gain = outcome.rate / forecaster.outcome(change.minus(fix)).rate
    note = None
    if gain < 1 - _NOTICEABLE:
        note = f"It would lose {percent(1 - gain)}."
        if fix.adds_workers and not change.workers and not forecaster.supply.pinned:
            note += " Batches from workers are slower to copy and to free unless they are pinned."
    elif gain < 1 + _NOTICEABLE:
        note = f"It buys nothing while the bottleneck is {outcome.bottleneck}."
    return FixEffect(fix.id, True, gain, note)


def list_assumptions(forecaster: Forecaster, change: WhatIf) -> list[str]:
    outcome = forecaster.outcome(change)
    applied = outcome.applied
    lines = _loading(forecaster, change)
    if any(fix.uses_pinned_rate for fix in applied):
        low, usual, high = map(figure, forecaster.link.rates)
        found = f"{usual} GB/s ({low} to {high}), {forecaster.link.source}; set --pinned-bandwidth"
        given = change.pinned_bandwidth and f"{figure(change.pinned_bandwidth)} GB/s, as given"
        lines.append(f"Pinned copies run at {given or found}.")
    lines += [fix.assumes for fix in in_order(applied) if fix.assumes]
    speed = "as long as in the trace"
    if change.kernel_speedup != 1:
        speed = f"1/{change.kernel_speedup:g} of their time, and copies theirs"
    which = "Kernels"
    if settings := {fix.id for fix in applied if fix.shortens_kernels}:
        which = "Other kernels"
        lines.append("Kernels change by factors measured on other models, for their kind.")
        if (cores := forecaster.chains[0][0].tensor_cores) and settings & _ON_TENSOR_CORES:
            lines.append(f"The lead of the tensor cores is taken from {cores.source}.")
    lines.append(
        f"{which} take {speed}; the host may be {percent(_BAD.host - 1)} slower or faster."
    )
    if applied:
        lines.append(
            "A GPU that is kept busier may reach its power limit. The low end allows for kernels "
            f"{percent(_BAD.throttle - 1)} slower."
        )
    if forecaster.calibrated:
        lines.append("The host is as fast as it was when the job was timed without a profiler.")
    elif outcome.bottleneck == Owner.LAUNCH_BOUND.id:
        lines.append("This is the speed under the profiler, which slows every launch.")
    steps = sum(chain.steps for chain, _ in forecaster.chains)
    few = " So few steps widen the range." if forecaster.recorded_steps < MANY_STEPS else ""
    lines.append(
        f"The steady state is like the {plural(steps, 'step')} replayed, which unchanged came "
        f"within {percent(max(abs(forecaster.replay_error), 0.001))} of the trace.{few}"
    )
    return lines


def _loading(forecaster: Forecaster, change: WhatIf) -> list[str]:
    supply, outcome = forecaster.supply, forecaster.outcome(change)
    fixed = any(fix.adds_workers for fix in outcome.applied)
    pinning = any(fix.pins_batches for fix in outcome.applied)
    lines = []
    if fixed and supply.work_ns(_USUAL) is None:
        lines.append("The workers keep up. How many that takes cannot be told from this trace.")
    elif fixed:
        count = change.workers or supply.enough_workers(SCENARIOS[USUAL], outcome.step_ns)
        each = (
            f"takes {_GOOD.worker:g} to {_BAD.worker:g} times as long for a batch as the loop does"
        )
        each = "is as fast as those in the trace" if supply.has_workers else each
        cores = f", on {supply.cores} cores" if supply.cores else ", with a core each"
        lines.append(f"{count} workers{cores}; each {each}. Set --workers.")
    elif supply.has_workers and not supply.starved:
        lines.append("The loader's workers keep up with the new speed.")
    if fixed and not supply.has_workers and not supply.pinned and not pinning:
        lines.append(
            f"An unpinned batch from a worker takes up to {_BAD.shared_copy:g} times as long to "
            f"copy, and about {_USUAL.shared_release:g} times as long to free."
        )
    if pinning and (fixed or supply.has_workers):
        per_mb = duration(_USUAL.pin_thread_ns_per_byte * 1e6)
        lines.append(f"The loader's pin thread needs about {per_mb} a MB, and frees the batch.")
    elif pinning:
        lines.append("The loop pins each batch itself, in about half the time of a pageable copy.")
    return lines
