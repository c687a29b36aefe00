"""Changes that do less work for the same samples, each on top of those before it."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.diagnose.work.layers import optimizer_time
from nsysan._analysis.diagnose.work.memory import spare_bytes
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.replay.forecaster import Forecaster, Refusal, WhatIf
from nsysan._base.units import duration, percent, size
from nsysan._capture.hook.probe.record import Probe
from nsysan._results.advice import Estimate
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.work import Saving

_LEAST_GAIN = 1.1
_SAVED = (1, 0.7, 1.1)  # of the time that seems needless: expected, low and high
_MOST_SAVED = 0.95
_LEAST_PADDING, _WORTH_TRIMMING = 0.2, 0.85
_BUSY = 0.8  # of a step, so that shorter kernels make it shorter
_MOST_DOUBLINGS = 3
_UNKNOWN = Estimate(None, None, None)
_LAUNCHES = Owner.LAUNCH_BOUND.id
_FEWER_UPDATES = (
    "Unless a larger batch replaces accumulation, an epoch has fewer updates: tune the learning "
    "rate again."
)


class _Waste(NamedTuple):
    share: float  # of the kernels' time
    subject: str  # for the verdict
    saving: Saving
    #: How it also spares launches, for a job that they hold back.
    fewer_launches: Saving | None = None


class _Job(NamedTuple):
    result: Diagnosis
    probe: Probe
    compute_ns: float  # this and the next: of a step
    optimizer_ns: int
    loader: str | None  # where it is made
    trains: bool


def find_savings(
    result: Diagnosis, probe: Probe, found: Findings, forecaster: Callable[[], Forecaster | Refusal]
) -> list[tuple[Saving, str | None]]:
    """With the words for what each does away with. They start from the job as it ran."""
    scope = found.scope
    budget, steps = scope.budget(scope.main_device), scope.step_count(scope.main_device)
    if not (steps and budget.compute_ns):
        return []
    setup = found.setups[scope.main_device]
    site, trains = setup.loader_site.location if setup.loader_site else None, setup.program.training
    job = _Job(result, probe, budget.compute_ns / steps, optimizer_time(scope), site, trains)

    def rate(speedup: float) -> float:
        if isinstance(model := forecaster(), Forecaster):
            return model.outcome(WhatIf(kernel_speedup=speedup)).rate
        busy = budget.idle_ns <= (1 - _BUSY) * budget.total_ns
        return 1 / (budget.total_ns - busy * budget.compute_ns * (1 - 1 / speedup))

    def waits_for_launches(speedup: float) -> bool:
        model, change = forecaster(), WhatIf(kernel_speedup=speedup)
        return isinstance(model, Forecaster) and model.outcome(change).bottleneck == _LAUNCHES

    launching = sum(each.share for each in result.findings if each.id == _LAUNCHES)
    in_model = min(budget.compute_ns / budget.total_ns + launching, 1)
    savings: list[tuple[Saving, str | None]] = []
    speedup = 1.0
    wastes = filter(None, (find(job) for find in (_padding, _checkpointing, _dense_tables)))
    for share, subject, saving, fewer_launches in sorted(wastes, key=lambda each: -each.share):
        faster = [speedup * each for each in _without(share)]
        gains, both = [rate(each) / rate(speedup) for each in faster], _without(share * in_model)
        if fewer_launches and gains[0] < both[1] and waits_for_launches(faster[0]):
            saving, gains, faster = fewer_launches, both, [speedup]  # Both sides shrink alike.
        if gains[0] >= _LEAST_GAIN:
            savings.append((replace(saving, gain=Estimate(*gains)), subject))
            speedup = faster[0]
    memory = result.memory
    times = (memory.largest_batch or 0) // (memory.batch_size or 1)
    if times >= 2 and all(saving.id != "no_checkpointing" for saving, _ in savings):
        larger = isinstance(model := forecaster(), Forecaster) and _larger(
            job, model, speedup, times
        )
        savings += [(larger, None)] if larger else []
    return savings


def _without(share: float) -> list[float]:
    return [1 / (1 - min(share * saved, _MOST_SAVED)) for saved in _SAVED]


def _padding(job: _Job) -> _Waste | None:
    text, padding = job.probe.text, job.result.work.padding_share
    if not (text and text.tokens and text.trimmed and padding and padding >= _LEAST_PADDING):
        return None
    if job.result.work.generation:  # The prompts are a small part of its time.
        return None
    subject = f"{percent(padding)} of the tokens are padding"
    evidence = f"A step has {text.tokens:,.0f} tokens in {text.positions:,.0f} positions."
    where = f" The DataLoader is made at {job.loader}." * bool(job.loader)
    if (kept := text.trimmed / text.positions) <= _WORTH_TRIMMING:
        saving = Saving(
            "less_padding",
            "Pad each batch only to its longest sample",
            f"{evidence} The longest samples need {percent(kept)} of those.",
            'Collate with `pad_sequence`, or give the tokenizer `padding="longest"`.' + where,
            "Shapes then vary and dropout draws other masks. The samples stay the same.",
            _UNKNOWN,
        )
    else:
        kept = 1 - 0.8 * padding  # samples of like length still differ
        saving = Saving(
            "less_padding",
            "Batch samples of like length",
            f"{evidence} Batches are about as wide as their longest sample.",
            f"Group the samples by length in the sampler, or pack several into a row.{where}",
            "Batches hold other samples, and are less random.",
            _UNKNOWN,
        )
    share = (1 - kept) * (1 - job.optimizer_ns / job.compute_ns)
    return _Waste(share, subject, saving, _refilled(job, saving, 1 / kept))


def _refilled(job: _Job, saving: Saving, times: float) -> Saving | None:
    """With more samples in place of the padding, if a batch of the longest ones would fit."""
    probe, spare, batch = job.probe, spare_bytes(job.probe), job.result.memory.batch_size
    if not (batch and spare and probe.activations):
        return None
    if times * (probe.activations + (probe.spared or 0)) > spare:
        return None
    return replace(
        saving,
        title=f"{saving.title}, in batches of {ceil(batch * times):,} instead of {batch:,}",
        evidence=f"{saving.evidence} The GPU waits for launches, so both are needed.",
        recipe=f"{saving.recipe} {_FEWER_UPDATES}" if job.trains else saving.recipe,
    )


def _checkpointing(job: _Job) -> _Waste | None:
    work, probe = job.result.work, job.probe
    models = [each for each in work.modules or () if "." not in each.name]
    if again := sum(each.recompute_ns for each in models):
        share = again / (sum(each.total_ns for each in models) + job.optimizer_ns)
    elif work.recompute_share:
        share = work.recompute_share * (1 - job.optimizer_ns / job.compute_ns)
    else:
        return None
    evidence = f"The forward pass runs again in the backward pass: {percent(share)} of kernel time."
    spare, fits, title = spare_bytes(probe), 1.0, "Turn off activation checkpointing"
    if probe.spared and spare is not None:
        fits = min(spare / probe.spared, 1)
        evidence += (
            f" That saves about {size(probe.spared)}, and {size(max(spare, 0))} is to spare."
        )
    elif spare and probe.peak and spare > probe.peak:
        evidence += f" How much memory that saves is not known; {size(spare)} is to spare."
    else:
        return None
    line, via = probe.checkpoint or (None, "")
    if via.startswith("transformers/"):
        text = "Remove `gradient_checkpointing_enable()`, or set `gradient_checkpointing=False`."
    else:
        text = (
            "Call the blocks themselves, without `checkpoint`"
            + f", under {line}" * bool(line)
            + "."
        )
    if fits < 1:
        title = f"Checkpoint only {percent(1 - max(fits, 0))} of the blocks"
        text = "Call the others without `checkpoint`."
    saving = Saving("no_checkpointing", title, evidence, text, None, _UNKNOWN)
    subject = f"checkpointing takes {percent(share)} of kernel time"
    return _Waste(share * fits, subject, saving, fewer_launches=saving)


def _dense_tables(job: _Job) -> _Waste | None:
    trained = job.probe.trained
    tables = [each for each in trained if 2 * each.untouched > each.elements]
    if not tables or not job.optimizer_ns:
        return None
    ns = job.optimizer_ns * sum(e.untouched for e in tables) / sum(e.elements for e in trained)
    saving = Saving(
        "sparse_updates",
        "Update only the rows that were looked up",
        f"The optimizer spends {duration(ns)} a step on other rows of "
        f"{', '.join(each.name for each in tables[:3])}.",
        "Make these tables with `sparse=True`, and give them to `torch.optim.SparseAdam`.",
        "Rows that a step does not use get no momentum and no weight decay.",
        _UNKNOWN,
    )
    share = ns / job.compute_ns
    return _Waste(
        share, f"{percent(share)} of kernel time updates unused rows of embeddings", saving
    )


def _larger(job: _Job, model: Forecaster, speedup: float, most: int) -> Saving | None:
    """A larger batch takes as many launches, and longer kernels."""

    def gain(times: int, longer: float) -> float:
        return times * model.outcome(WhatIf(kernel_speedup=speedup / longer)).rate / now.rate

    now, memory = model.outcome(WhatIf(kernel_speedup=speedup)), job.result.memory
    if now.bottleneck != _LAUNCHES or not memory.batch_size:
        return None
    sizes = [2**n for n in range(1, _MOST_DOUBLINGS + 1) if 2**n <= most]
    times = next((n for n in sizes if n * now.kernel_ns >= now.step_ns), sizes[-1])
    if (expected := gain(times, times)) < _LEAST_GAIN:
        return None
    return Saving(
        "larger_batch",
        f"Raise the batch size from {memory.batch_size:,} to {times * memory.batch_size:,}",
        f"The GPU waits for launches, and a batch of about {memory.largest_batch:,} would fit.",
        "If gradients are accumulated, take as many fewer batches for each update. The gain "
        "assumes that the input keeps up.",
        _FEWER_UPDATES if model.setup.program.training else None,
        # Short kernels leave much of the GPU unused, and so grow by less than their batch.
        Estimate(expected, 1 + (expected - 1) / 2, gain(times, times**0.6)),
    )
