"""One verdict."""

from collections.abc import Callable
from dataclasses import replace

from nsysan._analysis.causes.gaps import cause_notices, causes_by_id
from nsysan._analysis.diagnose.calibration import (
    both_speeds,
    could_be_profiler,
    unprofiled_rate,
)
from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.diagnose.opportunities import but_clause, find_opportunities
from nsysan._analysis.diagnose.plan import as_printed, in_plan_order, make_plan
from nsysan._analysis.diagnose.slow_kernels import with_slow_kernels
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.doubts import overrule
from nsysan._analysis.measure.kernels import by_kernel, by_kind, find_uses
from nsysan._analysis.measure.overlap import device_overlap
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.forecaster import Forecaster, Refusal
from nsysan._base.units import percent, plural
from nsysan._model.events import Notice
from nsysan._model.thresholds import VERDICT_SHARE, WORTHWHILE
from nsysan._results.diagnosis import NO_FINDING, DeviceDiagnosis, Diagnosis, Finding, PlanStep

_TOP_KERNELS = 10
_DEFAULT_PREFETCH = 2
# A cold pass that keeps the GPU busy would lose as much to these if it were warm.
_ALSO_WHEN_WARM = [
    each.id for each in (Owner.UNOVERLAPPED_COPY, Owner.BLOCKING_H2D_COPY, Owner.BLOCKING_D2H_COPY)
]


def diagnose(
    found: Findings, forecaster: Callable[[], Forecaster | Refusal] | None = None
) -> Diagnosis:
    """Without a forecaster there is no plan."""
    scope = found.scope
    devices = [
        DeviceDiagnosis(
            **vars(scope.budget(device)),
            causes=causes_by_id(ledger.causes),
            copies=device_overlap(scope, device).copies,
            unexplained_ns=ledger.cost(Owner.UNEXPLAINED),
        )
        for device, ledger in found.ledgers.items()
    ]
    warnings = scope_notices(scope) + cause_notices(found.attribution, devices) + _caveats(found)
    verdict, reason = _verdict(scope, found.listed, devices)
    if cold := _only_start_up(scope, found.listed, verdict):
        verdict, reason = "inconclusive", cold
    plan: list[PlanStep] = []
    ceiling, setup = _ceiling(scope), found.setups[scope.main_device]
    planned = as_printed(setup)
    if forecaster and verdict not in NO_FINDING:
        model = forecaster()
        if isinstance(model, Forecaster) and ceiling and found.listed[0].fixes:
            plan, ceiling, planned = make_plan(model, found, ceiling)
        warnings += [] if plan else [Notice("no_plan", f"There is no plan. {_why(found, model)}")]
    findings = [in_plan_order(finding, plan) for finding in found.listed]
    if cold:  # the others would call one-time work churn, input or a checkpoint
        findings = [each for each in findings if each.id in _ALSO_WHEN_WARM]
    if verdict == "inconclusive":  # what is in doubt is no ground for changing a program
        findings = [
            replace(each, advice=[], fixes=[])
            if cold or overrule(scope, each, findings) or not _has_kernels(devices)
            else each
            for each in findings
        ]
    uses = find_uses(scope, scope.devices)
    opportunities = find_opportunities(scope, uses, setup.program, forecaster, planned)
    opportunities = with_slow_kernels(opportunities, found)
    ending = f". {reason}"
    if verdict == "healthy" and opportunities:
        ending = f", {but_clause(opportunities)}"
    summary = _opening(found, devices, verdict) + ending if _has_kernels(devices) else reason
    return Diagnosis(
        scope.info,
        scope.window,
        warnings,
        verdict=verdict,
        summary=summary + both_speeds(scope, found.profiler_ns[scope.main_device]),
        devices=devices,
        findings=findings,
        plan=plan,
        ceiling_steps_per_s=ceiling,
        framework=setup.program.framework,
        samples_per_s=setup.samples * scope.steps.rate if setup.samples and scope.steps else None,
        top_kernels=by_kernel(uses)[:_TOP_KERNELS],
        compute=by_kind(uses),
        opportunities=opportunities,
        unprofiled_steps_per_s=unprofiled_rate(scope),
    )


def _why(found: Findings, model: Forecaster | Refusal) -> str:
    if isinstance(model, Refusal):
        return model.reason
    if not found.listed[0].fixes:
        return "nsysan cannot predict what mending the costliest finding would gain."
    return f"No fix that nsysan models gains {WORTHWHILE - 1:.0%}."


def _opening(found: Findings, devices: list[DeviceDiagnosis], verdict: str) -> str:
    """How much of the time is compute, and whether that is the profiler's doing."""
    who = "The GPU computes" if len(devices) == 1 else f"The {len(devices)} GPUs compute"
    own = sum(found.profiler_ns.values())
    share = sum(d.compute_ns for d in devices) / max(sum(d.total_ns for d in devices) - own, 1)
    opening = f"{who} {percent(share)} of the time" + " without the profiler" * bool(own)
    if verdict == Owner.LAUNCH_BOUND.id and could_be_profiler(found.scope, found.listed[0].share):
        opening += (
            " under the profiler, which could itself explain the rest: "
            "`nsysan profile --calibrate` tells"
        )
    return opening


def _has_kernels(devices: list[DeviceDiagnosis]) -> bool:
    return any(d.compute_ns or d.communication_ns for d in devices)


def _verdict(
    scope: Scope, findings: list[Finding], devices: list[DeviceDiagnosis]
) -> tuple[str, str]:
    if not _has_kernels(devices):
        return "inconclusive", (
            "Inconclusive: no kernel was recorded in this window. Either none ran, or the profiler "
            "missed them, as it can those of CUDA graphs."
        )
    top = next((finding for finding in findings if finding.share >= VERDICT_SHARE), None)
    if top and (doubt := overrule(scope, top, findings)):
        return "inconclusive", f"Inconclusive: {doubt}"
    unexplained = max(d.unexplained_ns / max(d.total_ns, 1) for d in devices)
    lost = f"{percent(unexplained)} is lost to something that no finding explains."
    if top and top.share >= unexplained:
        return top.id, top.summary + f" Another {lost}" * (unexplained >= VERDICT_SHARE)
    if unexplained >= VERDICT_SHARE:
        return "inconclusive", f"Inconclusive: {lost}" + (f" {top.summary}" if top else "")
    return "healthy", f"Healthy: nothing that can be fixed costs {VERDICT_SHARE:.0%} of it."


def _only_start_up(scope: Scope, findings: list[Finding], verdict: str) -> str | None:
    """The reason for no verdict, if the window is one cold pass."""
    start_up, window = scope.start_up, scope.window
    if start_up is None or window.kind == "range" or verdict == "healthy":
        return None
    budget = scope.budget(scope.main_device)
    if findings and findings[0].id in _ALSO_WHEN_WARM and 2 * budget.idle_ns < budget.total_ns:
        return None
    share = start_up.set_up_ns / (window.end_ns - window.start_ns)
    set_up = f" Loading code, making handles and first allocations take {percent(share)} of it."
    how = "Repeat the work in a loop and record its later steps, as `nsysan profile` does."
    if start_up.steady_from is not None:
        how = (
            f"For the steady part of this step, give `--window {start_up.steady_from / 1e9:.4f}s:`."
        )
    return (
        "Inconclusive: the trace shows start-up, which a longer run pays only once."
        f"{set_up * (share >= VERDICT_SHARE)} {how}"
    )


def _ceiling(scope: Scope) -> float | None:
    if scope.steps is None:
        return None
    busiest = max(scope.activity[d].budget(*scope.steps.span).compute_ns for d in scope.devices)
    return len(scope.steps) * 1e9 / busiest if busiest else None


def _caveats(found: Findings) -> list[Notice]:
    scope, notices = found.scope, []
    costly = {finding.id for finding in found.listed if finding.share >= VERDICT_SHARE}
    stalled = max(
        ledger.stalled_ns / max(scope.budget(device).total_ns, 1)
        for device, ledger in found.ledgers.items()
    )
    if stalled >= VERDICT_SHARE:
        why = (
            "wait for another GPU, or the GPU is"
            if len(scope.events.devices) > 1
            else "suggest that the GPU is"
        )
        message = (
            f"Queued operations did not start for {percent(stalled)} of the window. They {why} "
            "shared with a process that is not in this trace, unless events were removed from it. "
            "Check `nvidia-smi`, or record with --nsys-arg=--gpuctxsw=true."
        )
        notices.append(Notice("shared_gpu", message))
    if Owner.LAUNCH_BOUND.id in costly and unprofiled_rate(scope) is None:
        message = (
            "The profiler itself slows every launch, so without it the job runs faster than this. "
            "`nsysan profile --calibrate` measures by how much."
        )
        notices.append(Notice("profiler_slows_launches", message))
    loader = found.setups[scope.main_device].loader
    if loader and loader.workers and scope.steps and Owner.INPUT_PIPELINE.id not in costly:
        depth = (loader.site and loader.site.prefetch_factor) or _DEFAULT_PREFETCH
        if len(scope.steps) < (ready := loader.workers * depth):
            message = (
                f"{plural(loader.workers, 'worker')} may have had {ready} batches ready, more than "
                f"the {plural(len(scope.steps), 'step')} captured, so a slow loader would not show "
                f"yet. Capture {2 * ready} steps or more."
            )
            notices.append(Notice("too_few_steps", message))
    return notices
