"""Copy the next batch while this one computes."""

import numpy as np

from nsysan._analysis.fixes.fix import CHANGED, NO_GPU, REUSED, Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Words, Wrap
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.edits import Setting, branch_off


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


_TEXT = "Copy the next batch while this one computes."
FIX: Fix = Fix(
    id="copy_stream",
    title="Copy on its own stream",
    label="copy stream",
    routes=(Edits(_TEXT, (Wrap("CudaPrefetcher"),), only=("pytorch", "own_loop")), Words(_TEXT)),
    seen=("exposed_copies",),
    hazards=(
        Obstacle(
            lambda facts: "accelerate" in facts.uses,
            "Do not read ahead of accelerate's loader: it would end its epoch a batch early.",
        ),
    ),
    obstacles=(NO_GPU, REUSED, CHANGED),
    wanted=lambda job: job.blind or FIX.id in job.named,
    needs=("pinned_async_copy",),
    edit=_edit,
    order=40,
    moot="no batch is copied on a stream that computes",
    assumes="Each batch is copied one step ahead, and the copy does not slow the kernels.",
)
