"""The host waits for the GPU, and then works while the queue is empty."""

from nsysan._analysis.findings.host_bound import advise_on_host_work
from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.fix import Fix, Proposal, Setting
from nsysan._results.diagnosis import Advice

_PROPOSAL = Proposal(
    "Remove the sync",
    "Keep values on the GPU and read them rarely, so that the host runs ahead.",
    "total += loss.detach()  # not loss.item()\nif step % 100 == 0:\n    print(total.item())",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = at_site("Host work after a sync, with the queue empty,", evidence)
    if evidence.sites and (site := evidence.sites[0]).call:
        subject = f"Host work after `{site.call}` at {site.location}"
    return Wording(subject, [_advise(evidence, setup), *advise_on_host_work(evidence, setup)])


def _advise(evidence: Evidence, setup: JobSetup) -> Advice:
    if site := evidence.library_site:
        look = f"Look at {site.via} for an option or input that avoids it."
        return Advice(REMOVE_SYNC.id, f"A library waits for the GPU. {look}", None)
    if evidence.triggers and not evidence.triggers[0].scalar:
        code = "# drop torch.cuda.synchronize(), .cpu() and the like; to time a step, use\n"
        code += "end = torch.cuda.Event(enable_timing=True); end.record()  # and read it later"
        return Advice(REMOVE_SYNC.id, "Do not wait for the GPU inside the loop.", code)
    return REMOVE_SYNC.advice(setup)


def _edit(chain: Chain, setting: Setting) -> bool:
    syncs = chain.where(RowKind.SYNC)
    chain.drop(syncs)
    return bool(syncs.any())


REMOVE_SYNC = Fix(
    "remove_sync",
    "Remove sync",
    lambda _: _PROPOSAL,
    _edit,
    order=50,
    moot="the steps hold no sync and read no scalar",
    assumes="Every sync and scalar read in the steps goes; the host's work stays.",
)
KIND = FindingKind(Owner.HOST_SYNC, "Host sync", _describe, REMOVE_SYNC)
