"""A copy does not hold the host, but no kernel runs beside it."""

import numpy as np

from nsysan._analysis.findings.blocking_d2h_copy import ASYNC_D2H_COPY
from nsysan._analysis.findings.blocking_h2d_copy import PINNED_ASYNC_COPY
from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.fix import Fix, Proposal, Setting, branch_off
from nsysan._model.events import Direction
from nsysan._results.diagnosis import Advice

_PROPOSAL = Proposal(
    "Copy on its own stream",
    "Copy the next batch on its own stream while this one computes.",
    "from nsysan.torch import CudaPrefetcher\n"
    "for batch in CudaPrefetcher(loader, device):\n    ...",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(
        at_site("A copy with no compute beside it", evidence), [_advise(evidence, setup)]
    )


def _advise(evidence: Evidence, setup: JobSetup) -> Advice:
    copy = evidence.copies[0] if evidence.copies else None
    if copy and copy.own_stream:
        text = (
            "The copies have their own stream, but no compute runs beside them. "
            "Start them a step earlier, or copy less (uint8, not float32)."
        )
        return Advice(None, text, None)
    if copy and copy.direction == Direction.DEVICE_TO_HOST:
        code = ASYNC_D2H_COPY.propose(setup).code
        return Advice(COPY_STREAM.id, "Copy on a stream of its own.", code)
    if copy and copy.direction == Direction.PEER:
        return Advice(None, "Copy between GPUs on a stream of its own, beside other work.", None)
    return COPY_STREAM.advice(setup)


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
    lambda _: _PROPOSAL,
    _edit,
    order=40,
    moot="no batch is copied on a stream that computes",
    assumes="Each batch is copied one step ahead, and the copy does not slow the kernels.",
    after=PINNED_ASYNC_COPY,  # a pageable copy holds the host on any stream
)
KIND = FindingKind(Owner.UNOVERLAPPED_COPY, "Copy not overlapped", _describe, COPY_STREAM)
