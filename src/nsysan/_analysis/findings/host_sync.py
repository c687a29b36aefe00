"""The host waits for the GPU, and then works while the queue is empty."""

import re
from dataclasses import replace

from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.findings.host_bound import REMOVE_HOST_WORK, advise_on_host_work
from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site, in_function
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.opportunities import fused_optimizer
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.fix import Fix, Setting
from nsysan._model.causes import Cause

_SUM = """\
total += loss.detach().float()  # not loss.item(); float, or a bfloat16 sum stops growing
if step % 100 == 0:
    print(total.item())"""
_FUSED = Remedy(
    "Use a fused optimizer",
    "GradScaler reads a flag from the GPU in every step, unless the optimizer is fused. Adam, "
    "AdamW and SGD take the option; results change in their last bits.",
    "optimizer = torch.optim.AdamW(model.parameters(), fused=True, **other_options)",
)
# By the library's file that makes the call.
_LIBRARIES = {
    r"torch/(cuda/)?amp/grad_scaler": _FUSED,
    r"torch/optim/": replace(_FUSED, detail="The optimizer reads its step count from the GPU."),
    r"torchmetrics/": Remedy("Skip the metric's checks", "Give it `validate_args=False`."),
    r"torch/distributions/": Remedy("Skip the checks", "Give it `validate_args=False`."),
    r"transformers/trainer": Remedy(
        "Stop the Trainer's check for NaN", "Give TrainingArguments `logging_nan_inf_filter=False`."
    ),
    r"transformers/(masking|modeling_attn_mask)_utils": Remedy(
        "Leave out the attention mask", "That is right only where nothing is padded."
    ),
    r"(pytorch_)?lightning/": Remedy(
        "Log less often",
        "Raise the Trainer's `log_every_n_steps`, and log without `prog_bar=True`.",
    ),
}


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = at_site("Host work after a sync, with the queue empty,", evidence)
    if evidence.sites:
        site = evidence.sites[0]
        subject = (
            f"Host work after {f'`{site.call}`' if site.call else 'a sync'} at {site.location}"
        )
    remedy = _without_sync(evidence, setup)
    if not evidence.triggers and evidence.host and evidence.host[0].cause == Cause.HOST_WAIT:
        # It waits in the OS, which to the replay is the host's own time.
        return Wording("Waiting for the GPU's results", [replace(remedy, fix=REMOVE_HOST_WORK)])
    fuses = remedy.code == _FUSED.code and setup.unfused_adam
    remedy = replace(remedy, fix=fused_optimizer.KIND.fix if fuses else REMOVE_SYNC)
    remedies = [remedy, *advise_on_host_work(evidence, setup)]
    if sum(each.ns for each in evidence.host) > setup.compute_ns:  # too much to hide behind it
        remedies.reverse()
    return Wording(subject, remedies, in_function(evidence))


def _without_sync(evidence: Evidence, setup: JobSetup) -> Remedy:
    title, trigger = "Remove the sync", evidence.triggers[0] if evidence.triggers else None
    if site := evidence.library_site:
        known = (remedy for file, remedy in _LIBRARIES.items() if re.match(file, site.via or ""))
        detail = f"A library makes it. Look at {site.via} for an option or input that avoids it."
        return next(known, Remedy(title, detail))
    if setup.scales_loss and Drain.SYNC in setup.drains_inside and not evidence.sites:
        return _FUSED
    if not setup.program.is_pytorch:
        wait = "Call `block_until_ready`, or turn a result into a number,"
        wait = wait if setup.program.framework == "jax" else "Wait for the GPU"
        return Remedy(title, f"{wait} only every few steps, so that the host runs ahead.")
    if trigger and not trigger.scalar:
        return Remedy(
            title, "Do not wait for the GPU in the loop. To time a step, use CUDA events."
        )
    if trigger and trigger.site and not trigger.site.call:
        detail = (
            "That line reads a value from the GPU, as indexing by a mask, `nonzero` and "
            "`if tensor` do. Keep shapes fixed instead: multiply by the mask, or use `torch.where`."
        )
        return Remedy(title, detail)
    detail = "Keep values on the GPU and read them rarely, so that the host runs ahead."
    call = trigger and trigger.site and trigger.site.call
    sums_loss = setup.program.training and (not call or "loss" in call.lower())
    return Remedy(title, detail, _SUM if sums_loss else None)


def _edit(chain: Chain, setting: Setting) -> bool:
    syncs = chain.where(RowKind.SYNC)
    chain.drop(syncs)
    return bool(syncs.any())


REMOVE_SYNC = Fix(
    "remove_sync",
    "Remove sync",
    _edit,
    order=50,
    moot="the steps hold no sync and read no scalar",
    assumes="Every sync and scalar read in the steps goes; the host's work stays.",
)
KIND = FindingKind(Owner.HOST_SYNC, "Host sync", _describe, (REMOVE_SYNC,))
