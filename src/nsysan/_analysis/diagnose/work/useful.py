"""Tokens, FLOPs, layers and communication, and their place in the diagnosis."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from nsysan._analysis.diagnose.calibration import both_speeds
from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.diagnose.work import layers
from nsysan._analysis.diagnose.work.memory import find_memory
from nsysan._analysis.diagnose.work.savings import find_savings
from nsysan._analysis.measure.kernels import Use, find_uses
from nsysan._analysis.measure.probe import find_probe, main_launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.replay.forecaster import Forecaster, Refusal
from nsysan._base.units import percent
from nsysan._capture.hook.probe.record import Probe
from nsysan._model.gpus import peak_flops
from nsysan._model.kernel_names import kernel_type
from nsysan._model.kernels import PRODUCTS, Precision, Work
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.work import UsefulWork

_REDUCED = re.compile(r"_b?f(8|16|32|64)_")  # in the name of an NCCL kernel
_MINOR = 0.05  # of the products' time
# How much faster than float32 each is, roughly. It only weighs one against another.
_PACE = {Precision.FLOAT64: 1, Precision.FLOAT32: 1, Precision.TF32: 4}


def with_work(
    diagnosis: Diagnosis, found: Findings, forecaster: Callable[[], Forecaster | Refusal]
) -> Diagnosis:
    scope = found.scope
    if (probe := find_probe(scope)) is None:
        return diagnosis
    site = found.setups[scope.main_device].loader_site
    memory = find_memory(probe, (site and site.batch_size) or probe.batch)
    diagnosis = replace(diagnosis, memory=memory, work=_find_work(scope, probe))
    if diagnosis.verdict == "inconclusive" or not scope.steps:
        return diagnosis
    savings = find_savings(diagnosis, probe, found, forecaster)
    work = replace(diagnosis.work, savings=[saving for saving, _ in savings])
    diagnosis, waste = replace(diagnosis, work=work), ", and ".join(w for _, w in savings if w)
    if not (waste and diagnosis._less_work_leads()):
        return diagnosis
    if diagnosis.verdict != "healthy":
        return replace(diagnosis, summary=f"{waste[0].upper()}{waste[1:]}. {diagnosis.summary}")
    budget = scope.budget(scope.main_device)
    busy = f"The GPU computes {percent(budget.compute_ns / budget.total_ns)} of the time"
    speeds = both_speeds(scope, found.profiler_ns[scope.main_device])
    return replace(diagnosis, summary=f"{busy}, but {waste}.{speeds}")


def _find_work(scope: Scope, probe: Probe) -> UsefulWork:
    rate, text = scope.steps.rate if scope.steps else None, probe.text
    launcher = main_launcher(scope)
    devices = [d for d in scope.devices if launcher in scope.launchers_on(d)]
    uses = find_uses(scope, devices)
    work = UsefulWork(parameters=layers.find_parameters(scope, probe), unknown=dict(probe.unknown))
    if not any(each.id == "part_read" for each in scope.events.capture.notices):
        modules, generation = layers.find_modules(scope, probe), layers.find_generation(scope)
        work = replace(work, modules=modules, generation=generation)
    if text and text.positions:
        work = replace(
            work,
            tokens_per_s=rate and rate * (text.positions if text.tokens is None else text.tokens),
            padding_share=None if text.tokens is None else 1 - text.tokens / text.positions,
        )
    if probe.collective_elements and (size := _collective_bytes(probe, uses)):
        busy = sum(use.total_ns for use in uses if use.work == Work.COMMUNICATION)
        steps = scope.step_count(scope.main_device)
        speed = size * steps * 1e9 / busy if busy and steps else None
        work = replace(work, communication_bytes_per_step=size, communication_bytes_per_s=speed)
    return _with_flops(work, probe, scope, uses) if probe.flops else work


def _with_flops(work: UsefulWork, probe: Probe, scope: Scope, uses: list[Use]) -> UsefulWork:
    def unknown(key: str, reason: str) -> UsefulWork:
        return replace(work, unknown=work.unknown | {key: reason})

    products = [use for use in uses if use.work in PRODUCTS]
    hidden = sum(
        use.total_ns
        for use in products
        if use.name.startswith("triton_")
        or (use.work == Work.FUSED_ATTENTION and not probe.attention)
    )
    if hidden > _MINOR * sum(use.total_ns for use in products):
        return unknown("flops_per_step", "Some products run in kernels that no operator shows.")
    flops, again = probe.flops or 0, probe.recomputed
    work = replace(work, recompute_share=None if again is None else again / (again + flops))
    flops = round(flops * probe.usual_size)
    weights: Counter[Precision] = Counter()
    for use in products:
        if (precision := kernel_type(use.name).precision) != Precision.UNKNOWN:
            weights[precision] += use.total_ns * _PACE.get(precision, 8)
    work = replace(work, flops_per_step=flops)
    if not weights:
        return unknown("mfu", "The names of the kernels do not tell their precision.")
    ((precision, _),) = weights.most_common(1)
    work = replace(work, precision=precision.id)
    gpus = [scope.events.devices[device].name for device in {use.device for use in products}]
    peaks = [peak_flops(name or "", precision) for name in gpus]
    if not all(peaks):
        return unknown("mfu", f"nsysan knows no published peak of this GPU for {precision.id}.")
    work = replace(work, peak_flops_per_s=(peak := sum(filter(None, peaks))))
    mfu = flops * scope.steps.rate / peak if scope.steps else None
    if mfu and mfu > 1:
        return unknown(
            "mfu", "The count is over the GPU's peak: its kernels skip some of the work."
        )
    return replace(work, mfu=mfu)


def _collective_bytes(probe: Probe, uses: list[Use]) -> int | None:
    """The probe sees no types. The costliest reduction's name tells, or else the gradients do."""
    names = (use.name for use in uses if use.work == Work.COMMUNICATION)
    bits = next(filter(None, map(_REDUCED.search, names)), None)
    width = int(bits[1]) // 8 if bits else probe.gradient_width
    return width and width * (probe.collective_elements or 0)
