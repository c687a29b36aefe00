"""A copy does not hold the host, but no kernel runs beside it."""

from dataclasses import replace

import numpy as np

from nsysan._analysis.findings.blocking_d2h_copy import read_later
from nsysan._analysis.findings.blocking_h2d_copy import PINNED_ASYNC_COPY, describe_uploads
from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.fix import Fix, Setting, branch_off
from nsysan._model.events import Direction

_CODE = """\
from nsysan.torch import CudaPrefetcher
for batch in CudaPrefetcher(loader, device):
    ..."""


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = at_site("A copy with no compute beside it", evidence)
    copy, uploads = evidence.copies[0] if evidence.copies else None, setup.uploads
    if copy and copy.direction == Direction.PEER:
        return Wording(
            subject, [Remedy("Copy between GPUs beside other work", "Use a second stream.")]
        )
    if copy and copy.direction == Direction.DEVICE_TO_HOST and not copy.own_stream:
        return Wording(subject, [replace(read_later(setup), fix=COPY_STREAM)])
    if uploads and uploads.kind == "weights" and setup.program.framework:
        detail = (
            "The copies arrive between the kernels of a step, as weights do. Keep more of them on "
            "the GPU, store them in fewer bits, or give each pass a larger batch."
        )
        return Wording(subject, [Remedy("Upload less", detail)], describe_uploads(uploads, setup))
    if copy and copy.own_stream:
        detail = "They have a separate stream already, but no kernel is ready to run beside them."
        return Wording(subject, [Remedy("Start the copies earlier, or copy less", detail)])
    if uploads is None or uploads.kind in ("value", "values"):
        return Wording(subject, [])
    remedy = Remedy("Copy beside the kernels", "Start each copy early, on a second stream.")
    if uploads.kind == "batch":
        iterates = setup.loader and (setup.loader.named or setup.has_dataloader)
        remedy = Remedy(
            "Copy on its own stream",
            "Copy the next batch while this one computes.",
            _CODE if iterates and setup.program.is_pytorch and not setup.program.trainer else None,
            COPY_STREAM,
            needs=(PINNED_ASYNC_COPY,),  # a pageable copy holds the host on any stream
        )
    return Wording(subject, [remedy])


def _edit(chain: Chain, setting: Setting) -> bool:
    rows, segment = chain.rows, segments(chain.rows.kind)
    kernels = np.flatnonzero(chain.where(RowKind.KERNEL, RowKind.GRAPH))
    inline = np.isin(rows.stream, rows.stream[kernels])
    downloads = chain.where(RowKind.DOWNLOAD) & inline & ~rows.pageable
    branch_off(chain, downloads)
    batch = np.flatnonzero(chain.where(RowKind.BATCH) & inline)
    if len(batch):
        # Where a step copied its own batch it now copies the next, and uses the one before.
        last = batch[np.append(np.diff(segment[batch]) > 0, True)]
        users = kernels[np.searchsorted(kernels, last).clip(max=len(kernels) - 1)]
        chain.add_waits(users, users - np.append(last[-1] - len(rows), last[:-1]))
        side = rows.stream.max() + 1
        rows.stream[batch] = side
        chain.drained[rows.kind[chain.drained[:, 0]] == RowKind.BATCH, 1] = side
    return bool(len(batch) or downloads.any())


COPY_STREAM = Fix(
    "copy_stream",
    "Copy on its own stream",
    _edit,
    order=40,
    moot="no batch is copied on a stream that computes",
    assumes="Each batch is copied one step ahead, and the copy does not slow the kernels.",
)
KIND = FindingKind(Owner.UNOVERLAPPED_COPY, "Copy not overlapped", _describe, (COPY_STREAM,))
