"""Upload many small values together, or not at all."""

import numpy as np

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.routes import Words
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.edits import Setting, unblock

_SMALL_BYTES = 4096


def _edit(chain: Chain, setting: Setting) -> bool:
    """Of the small uploads between two kernels one stays, and does not block."""
    rows, uploads = chain.rows, chain.where(RowKind.BATCH, RowKind.UPLOAD)
    small = uploads & (rows.bytes < _SMALL_BYTES)  # with the syncs that complete them
    copies = np.flatnonzero(uploads & chain.launches)
    if not len(copies):
        return False
    small &= small[copies[(np.searchsorted(copies, np.arange(len(rows)), "right") - 1).clip(0)]]
    copies = copies[small[copies]]
    kept = np.zeros(len(rows), bool)
    kept[copies[np.unique(segments(rows.kind)[copies], return_index=True)[1]]] = True
    found = bool((small & ~kept).any() or (rows.mode[kept] != Mode.FREE_RUNNING).any())
    rows.host[small & ~kept, Spent.DISPATCH] = 0
    chain.drop(small & ~kept)
    unblock(chain, kept, setting)
    return found


_GATHER = "Gather them on the host, and upload them in one copy."
FIX = Fix(
    id="merge_copies",
    title="Copy the values together",
    label="merged copies",
    routes=(
        Words(
            _GATHER, "together = torch.tensor(values).to(device, non_blocking=True)", ("pytorch",)
        ),
        Words(_GATHER),
    ),
    seen=("copies",),
    edit=_edit,
    order=15,
    moot="no small copies to the GPU follow each other or block",
    assumes="Small uploads between two kernels become one, and gathering them costs nothing.",
)
