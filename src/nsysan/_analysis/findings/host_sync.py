"""The host waits for the GPU, and then works while the queue is empty."""

import re
from dataclasses import replace

from nsysan._analysis.findings.host_bound import advise_on_host_work
from nsysan._analysis.findings.kind import FindingKind, Wording, at_site, in_function
from nsysan._analysis.findings.launch_bound import for_generation
from nsysan._analysis.fixes import remove_host_work, remove_sync
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._model.causes import Cause

_READS = re.compile(r"aten::(item|_local_scalar_dense|is_nonzero|to|_to_copy|copy_)$")
_SUM = """\
total += loss.detach().float()  # not loss.item(); float, or a bfloat16 sum stops growing
if step % 100 == 0:
    print(total.item())"""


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
        return Wording("Waiting for the GPU's results", [replace(remedy, fix=remove_host_work.FIX)])
    remedies = [replace(remedy, fix=remove_sync.FIX)]
    if setup.program.generates and (evidence.library_site or not evidence.sites):
        remedies = for_generation(setup)  # it must learn after each token whether to stop
    remedies = list(dict.fromkeys(remedies + advise_on_host_work(evidence, setup)))
    if sum(each.ns for each in evidence.host) > setup.compute_ns:  # too much to hide behind it
        remedies.reverse()
    return Wording(subject, remedies, in_function(evidence))


def _without_sync(evidence: Evidence, setup: JobSetup) -> Remedy:
    title, trigger = remove_sync.FIX.title, evidence.triggers[0] if evidence.triggers else None
    if site := evidence.library_site:
        detail = f"A library makes it. Look at {site.via} for an option or input that avoids it."
        return Remedy(title, detail)
    if not setup.program.is_pytorch:
        wait = "Call `block_until_ready`, or turn a result into a number,"
        wait = wait if setup.program.framework == "jax" else "Wait for the GPU"
        return Remedy(title, f"{wait} only every few steps, so that the host runs ahead.")
    if trigger and trigger.operator and not _READS.match(trigger.operator):
        detail = (
            f"It is made inside {trigger.operator}, which needs a value from the GPU. Look for an "
            "argument that gives it that value, or call it once for the whole batch."
        )
        return Remedy(title, detail)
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
    if not setup.program.training:
        detail += " Gather the results there, and bring them back after the loop or a step late."
    call = trigger and trigger.site and trigger.site.call
    sums_loss = setup.program.training and (not call or "loss" in call.lower())
    return Remedy(title, detail, _SUM if sums_loss else None)


KIND = FindingKind(Owner.HOST_SYNC, "Host sync", _describe)
