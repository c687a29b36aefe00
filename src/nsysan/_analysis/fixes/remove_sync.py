"""Do not wait for the GPU in each step."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.edits import Setting


def _edit(chain: Chain, setting: Setting) -> bool:
    syncs = chain.where(RowKind.SYNC)
    chain.drop(syncs)
    return bool(syncs.any())


FIX = Fix(
    id="remove_sync",
    title="Remove the sync",
    label="no sync",
    seen=("syncs",),
    edit=_edit,
    order=50,
    moot="the steps hold no sync and read no scalar",
    assumes="Every sync and scalar read in the steps goes; the host's work stays.",
)
