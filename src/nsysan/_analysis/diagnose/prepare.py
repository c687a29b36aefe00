"""A forecaster for a trace, or the reason why there can be none."""

import numpy as np

from nsysan._analysis.diagnose.calibration import without_profiler
from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.blind_spots import UNRELIABLE_IDLE, scope_notices
from nsysan._analysis.replay.build import build_chain
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.excerpts import choose_excerpts
from nsysan._analysis.replay.forecaster import Forecaster, Refusal
from nsysan._analysis.replay.scenarios import Supply, find_link
from nsysan._analysis.replay.simulate import replay_error
from nsysan._base.units import percent
from nsysan._model.events import Wait

_TOLERANCE = 0.02
_STARVED_WAIT = 0.1  # of a step


def prepare(found: Findings) -> Forecaster | Refusal:
    attribution, scope = found.attribution, found.scope
    if (series := scope.steps) is None:
        return Refusal("No steps were found. Name their range with --step-name.")
    if _hangs_on_peers(found):
        return Refusal("The job's speed hangs on other ranks or processes. See `nsysan ranks`.")
    if any(notice.id in UNRELIABLE_IDLE for notice in scope_notices(scope)):
        return Refusal("Some of the GPU's work went unrecorded.")
    period = found.period
    excerpts = (
        choose_excerpts(scope.events, series, period) if series.launcher.main is not None else []
    )
    if not excerpts:
        return Refusal("A replay needs two steps or more, with their CUDA calls recorded.")
    setup = found.setups[scope.main_device]
    chains = [
        (build_chain(attribution, series, setup.loader, excerpt), excerpt.weight)
        for excerpt in excerpts
    ]
    error = max((replay_error(chain) for chain, _ in chains), key=abs)
    if abs(error) > _TOLERANCE:
        reason = (
            f"Replayed unchanged, the steps are {percent(abs(error))} off the trace, so something "
            "that it does not show sets the pace, such as another process on the GPU."
        )
        return Refusal(reason, error)
    link = find_link(scope.events, scope.events.devices[scope.main_device].name)
    recorded = Forecaster(chains, _supply(found, chains), link, setup, error, len(series))
    return without_profiler(recorded, scope)


def _hangs_on_peers(found: Findings) -> bool:
    scope, states = found.scope, found.attribution.states
    start, end = scope.steps.span if scope.steps else (0, 0)
    peer = (states.wait == Wait.PEER) & (states.start >= start) & (states.start < end)
    return (
        len(scope.all_steps) > 1
        or any(len(each.collectives.clip(start, end)) for each in scope.activity.values())
        or any(finding.id == Owner.WAITING_ON_PEER.id for finding in found.listed)
        or bool(peer.any())
    )


def _supply(found: Findings, chains: list[tuple[Chain, float]]) -> Supply:
    scope = found.scope
    loader = found.setups[scope.main_device].loader
    step_ns = load_ns = batch_bytes = 0.0
    waits, pageable = 0, False
    for chain, weight in chains:
        rows, batch = chain.rows, chain.where(RowKind.BATCH)
        loading = rows.host[:, Spent.INPUT]
        step_ns += weight * chain.measured_ns / chain.steps
        load_ns += weight * loading.sum() / chain.steps
        batch_bytes += weight * rows.bytes[batch].sum() / chain.steps
        waits += int(np.count_nonzero(loading > _STARVED_WAIT * chain.measured_ns / chain.steps))
        pageable |= rows.bytes[batch & rows.pageable].sum() > 0.5 * rows.bytes[batch].sum()
    restarts = found.setups[scope.main_device].restarts_workers  # that wait is not for supply
    has_workers = bool(loader and loader.has_workers)
    costly = any(finding.id == Owner.INPUT_PIPELINE.id for finding in found.listed)
    return Supply(
        load_ns,
        step_ns,
        batch_bytes,
        has_workers,
        workers=loader.workers if loader else None,
        starved=has_workers and costly and waits >= 2 and not restarts,
        pinned=not pageable,
        cores=scope.events.capture.cpu_cores,
    )
