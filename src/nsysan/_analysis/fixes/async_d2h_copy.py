"""Read results from the GPU a step later."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.routes import Words
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.edits import Setting, branch_off, in_segments_of, unblock

_CODE = """\
from nsysan.torch import LateDownload
download = LateDownload()
for batch in loader:
    for result in download(model(batch)):  # the step before's, on the CPU
        use(result)
for result in download.flush():
    use(result)"""


def _edit(chain: Chain, setting: Setting) -> bool:
    rows, downloads = chain.rows, chain.where(RowKind.DOWNLOAD)
    if not (downloads & (rows.mode != Mode.FREE_RUNNING)).any():
        return False
    uploading = chain.where(RowKind.BATCH, RowKind.UPLOAD) & rows.pageable
    rows.host[:, Spent.RELEASE] *= in_segments_of(chain, uploading)
    unblock(chain, downloads, setting)
    branch_off(chain, downloads & chain.launches)
    return True


FIX = Fix(
    id="async_d2h_copy",
    title="Copy to the host in the background",
    label="background copy to the host",
    routes=(
        Words("Each result then arrives a step later.", _CODE, only=("pytorch",)),
        Words("Call `copy_to_host_async()` on the array, and read it a step later.", only=("jax",)),
        Words("Copy into pinned memory on a second stream, and read it a step later."),
    ),
    seen=("device_to_host", "syncs"),
    edit=_edit,
    order=30,
    moot="no bulk copy to the host blocks",
    uses_pinned_rate=True,
)
