"""A bulk read from the GPU holds the host, and empties the queue."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Proposal, Setting, branch_off, in_segments_of, unblock

_PROPOSAL = Proposal(
    "Copy to the host in the background",
    "Copy into a pinned buffer on its own stream, and read it a step later.",
    "side.wait_stream(torch.cuda.current_stream())\n"
    "with torch.cuda.stream(side):\n"
    "    pinned.copy_(result, non_blocking=True)  # torch.empty(..., pin_memory=True)\n"
    "result.record_stream(side)  # side.synchronize() before reading `pinned`",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(at_site("A blocking copy to the host", evidence), [ASYNC_D2H_COPY.advice(setup)])


def _edit(chain: Chain, setting: Setting) -> bool:
    rows, downloads = chain.rows, chain.where(RowKind.DOWNLOAD)
    if not (downloads & (rows.mode != Mode.FREE_RUNNING)).any():
        return False
    uploading = chain.where(RowKind.BATCH, RowKind.UPLOAD) & rows.pageable
    rows.host[:, Spent.RELEASE] *= in_segments_of(chain, uploading)
    unblock(chain, downloads, setting)
    branch_off(chain, downloads & chain.launches)
    return True


ASYNC_D2H_COPY = Fix(
    "async_d2h_copy",
    "Background copy to the host",
    lambda _: _PROPOSAL,
    _edit,
    order=30,
    moot="no bulk copy to the host blocks",
    uses_pinned_rate=True,
)
KIND = FindingKind(Owner.BLOCKING_D2H_COPY, "Blocking copy from the GPU", _describe, ASYNC_D2H_COPY)
