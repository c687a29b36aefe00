"""What a prediction takes for granted, in words."""

from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.replay.fix import in_order
from nsysan._analysis.replay.forecaster import MANY_STEPS, Forecaster, WhatIf
from nsysan._analysis.replay.scenarios import SCENARIOS, USUAL
from nsysan._base.units import duration, figure, percent, plural

_BAD, _USUAL, _GOOD = SCENARIOS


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
    lines.append(
        f"Kernels take {speed}; the host may be {percent(_BAD.host - 1)} slower or faster."
    )
    if applied:
        lines.append(
            "A GPU that is kept busier may reach its power limit. The low end allows for kernels "
            f"{percent(_BAD.throttle - 1)} slower."
        )
    if outcome.bottleneck == Owner.LAUNCH_BOUND.id:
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
