"""An upload holds the host, and empties the queue."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Proposal, Setting, in_segments_of, unblock


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = f"A blocking copy {'to the GPU' if setup.uploads_pinned else 'from pageable memory'}"
    site = setup.loader.site if setup.loader else None
    sites = [site] if site and site.pin_memory is False else []
    return Wording(at_site(subject, evidence), [PINNED_ASYNC_COPY.advice(setup)], sites=sites)


def _propose(setup: JobSetup) -> Proposal:
    title = "Pin the batch and copy without blocking"
    copy = "batch = batch.to(device, non_blocking=True)"
    if setup.uploads_pinned:
        return Proposal(title, "The batch is pinned already; copy it without blocking.", copy)
    if setup.loader and setup.loader.site and setup.loader.site.pin_memory:
        text = "The loader pins its batches, but this tensor is not pinned. Make it on the GPU, or:"
        return Proposal(title, text, "tensor = tensor.pin_memory().to(device, non_blocking=True)")
    code = f"loader = DataLoader(dataset, ..., pin_memory=True)\n{copy}"
    return Proposal(title, "Pin the batch and copy it without blocking.", code)


def _edit(chain: Chain, setting: Setting) -> bool:
    rows, uploads = chain.rows, chain.where(RowKind.BATCH, RowKind.UPLOAD)
    if not (uploads & (rows.pageable | (rows.mode != Mode.FREE_RUNNING))).any():
        return False
    if setting.has_workers:
        rows.host[:, Spent.RELEASE] *= in_segments_of(chain, chain.where(RowKind.DOWNLOAD))
    else:
        pinning = uploads * rows.pageable * rows.duration * setting.scenario.pin_in_process
        rows.host[:, Spent.INPUT] += pinning
    unblock(chain, uploads, setting)
    return True


PINNED_ASYNC_COPY = Fix(
    "pinned_async_copy",
    "Pinned, non-blocking copy",
    _propose,
    _edit,
    order=20,
    moot="no copy to the GPU is pageable or blocks",
    pins_batches=True,
    uses_pinned_rate=True,
)
KIND = FindingKind(
    Owner.BLOCKING_H2D_COPY, "Blocking copy to the GPU", _describe, PINNED_ASYNC_COPY
)
