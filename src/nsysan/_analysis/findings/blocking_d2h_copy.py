"""A bulk read from the GPU holds the host, and empties the queue."""

from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Setting, branch_off, in_segments_of, unblock

_CODE = """\
from nsysan.torch import LateDownload
download = LateDownload()
for batch in loader:
    for result in download(model(batch)):  # the step before's, on the CPU
        use(result)
for result in download.flush():
    use(result)"""


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(at_site("A blocking copy to the host", evidence), [read_later(setup)])


def read_later(setup: JobSetup) -> Remedy:
    title = "Copy to the host in the background"
    if setup.program.is_pytorch:
        return Remedy(title, "Each result then arrives a step later.", _CODE, ASYNC_D2H_COPY)
    detail = "Copy into pinned memory on a second stream, and read it a step later."
    if setup.program.framework == "jax":
        detail = "Call `copy_to_host_async()` on the array, and read it a step later."
    return Remedy(title, detail, fix=ASYNC_D2H_COPY)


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
    _edit,
    order=30,
    moot="no bulk copy to the host blocks",
    uses_pinned_rate=True,
)
KIND = FindingKind(
    Owner.BLOCKING_D2H_COPY, "Blocking copy from the GPU", _describe, (ASYNC_D2H_COPY,)
)
