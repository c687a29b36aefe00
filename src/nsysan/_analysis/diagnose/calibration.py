"""Take the profiler out of a trace whose job was also timed without one."""

from dataclasses import replace

from nsysan._analysis.ledger.ledger import Ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.chain import Chain, Spent
from nsysan._analysis.replay.forecaster import Forecaster
from nsysan._analysis.replay.simulate import step_time
from nsysan._base.units import duration, figure

_NOTICEABLE = 0.05  # Two runs of one job differ by this much.
# A profiler slows the host's calls. That shows as a queue that runs dry or is slow to refill.
_SLOWED = [Owner.LAUNCH_BOUND, Owner.HOST_SYNC, Owner.HOST_BOUND]
_SLOWED_TIME = [Spent.DISPATCH, Spent.WORK]
_MOST_SLOWING = 0.5  # of a step
_FASTEST, _HALVINGS = 0.3, 6  # of the host's time under the profiler


def unprofiled_rate(scope: Scope) -> float | None:
    return scope.events.capture.unprofiled_steps_per_s if scope.steps else None


def could_be_profiler(scope: Scope, lost_share: float) -> bool:
    """Without a calibration. A profiler has been seen to cost launch-bound jobs 40% and more."""
    return unprofiled_rate(scope) is None and lost_share <= _MOST_SLOWING


def profiler_costs(scope: Scope, device: int, ledger: Ledger, setup: JobSetup) -> dict[Owner, int]:
    """The part of each finding's time that the job does not lose without the profiler."""
    loads_itself = not (setup.loader and setup.loader.has_workers)
    costs = {each: ledger.cost(each) for each in _SLOWED + [Owner.INPUT_PIPELINE] * loads_itself}
    slowdown = _slowdown_ns(scope) * (scope.step_count(device) or 0)
    share = min(slowdown / max(sum(costs.values()), 1), 1)
    return {owner: round(share * ns) for owner, ns in costs.items()}


def both_speeds(scope: Scope, taken: int) -> str:
    """A sentence for the summary, with a space before it; or nothing, without a calibration."""
    if (rate := unprofiled_rate(scope)) is None or scope.steps is None:
        return ""
    speeds = (
        f" Without the profiler it runs at {figure(rate)} steps/s, "
        f"and with it at {figure(scope.steps.rate)}"
    )
    if not taken:
        return f"{speeds}."
    each = duration(taken / (scope.step_count(scope.main_device) or 1))
    return f"{speeds}: {each} a step is the profiler's own, and is left out of the findings."


def without_profiler(forecaster: Forecaster, scope: Scope) -> Forecaster:
    """Quicken the host until the unchanged replay is as fast as the job was without a profiler."""
    if not (slowdown := _slowdown_ns(scope)) or forecaster.supply.starved:
        return forecaster

    def quickened(factor: float) -> list[tuple[Chain, float]]:
        chains = [(chain.copy(), weight) for chain, weight in forecaster.chains]
        for chain, _ in chains:
            chain.rows.host[:, _SLOWED_TIME] *= factor
        return chains

    def step_ns(factor: float) -> float:
        return sum(weight * step_time(chain) for chain, weight in quickened(factor))

    now, low, high = step_ns(1), _FASTEST, 1.0
    if now - step_ns(low) < slowdown / 2:  # Something other than the host's calls differed.
        return forecaster
    target = max(now - slowdown, step_ns(low) * (1 + _NOTICEABLE / 10))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if step_ns(middle) > target else (middle, high)
    chains = quickened((low + high) / 2)
    for (chain, _), (recorded, _) in zip(chains, forecaster.chains, strict=True):
        chain.measured_ns = round(chain.measured_ns * step_time(chain) / step_time(recorded))
    return replace(forecaster, chains=chains, calibrated=True, _outcomes={})


def _slowdown_ns(scope: Scope) -> float:
    """Of one step."""
    if (rate := unprofiled_rate(scope)) is None or scope.steps is None:
        return 0.0
    profiled, plain = 1e9 / scope.steps.rate, 1e9 / rate
    return profiled - plain if profiled > plain * (1 + _NOTICEABLE) else 0.0
