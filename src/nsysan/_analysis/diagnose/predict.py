"""Steps per second after the fixes that the user names, and what that rests on."""

from dataclasses import dataclass

from nsysan._analysis.findings.registry import FIXES
from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.assumptions import list_assumptions
from nsysan._analysis.replay.fix import Fix
from nsysan._analysis.replay.forecaster import Forecaster, Refusal, WhatIf
from nsysan._base.errors import NsysanError
from nsysan._base.units import figure, percent
from nsysan._results.diagnosis import Estimate, FixEffect, Prediction, rate_range

_MOST = 10_000
_NOTICEABLE = 0.005


@dataclass(frozen=True)
class Request:
    """Checked before any file is read."""

    fixes: tuple[str, ...] = ()
    workers: int | None = None
    pinned_bandwidth: float | None = None  # GB/s
    kernel_speedup: float = 1.0

    def __post_init__(self) -> None:
        for fix in self.fixes:
            if fix not in FIXES:
                raise NsysanError(f"There is no fix {fix!r}. Choose from: {', '.join(FIXES)}.")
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
                f"Say what to change: --kernel-speedup X, or --fix with any of {', '.join(FIXES)}. "
                "`nsysan diagnose` chooses fixes itself."
            )

    @property
    def all_fixes(self) -> list[Fix]:
        """A number of workers implies their fix."""
        implied = [fix for fix in FIXES.values() if fix.adds_workers and self.workers is not None]
        return list(dict.fromkeys([*(FIXES[fix] for fix in self.fixes), *implied]))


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
