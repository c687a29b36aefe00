"""Upload from pinned memory, and do not wait for the copy."""

from nsysan._analysis.fixes.fix import CHANGED, NO_GPU, REUSED, Fix
from nsysan._analysis.fixes.routes import Callee, Edits, Flag, Keywords, Option, Words
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.edits import Setting, in_segments_of, unblock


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


_PIN = Keywords(Callee.LOADER, {"pin_memory": True})
UNBLOCK = Keywords(Callee.UPLOAD, {"non_blocking": True})
FIX: Fix = Fix(
    id="pinned_async_copy",
    title="Pin the batch and copy without blocking",
    label="pinned non-blocking uploads",
    routes=(
        Flag(("--pin-mem", "--pin-memory")),
        Option(
            ("transformers",),
            {"dataloader_pin_memory": True, "accelerator_config": {"non_blocking": True}},
        ),
        Edits("", (_PIN,), only=("lightning",)),
        Edits("", (_PIN, UNBLOCK)),
        Words(
            "Call `jax.device_put` on the next batch before the present step is awaited.",
            only=("jax",),
        ),
        Words(
            "End the pipeline with `tf.data.experimental.prefetch_to_device`.", only=("tensorflow",)
        ),
        Words("Use cudaMallocHost and cudaMemcpyAsync."),
    ),
    seen=("host_to_device", "syncs"),
    obstacles=(NO_GPU, REUSED, CHANGED),
    wanted=lambda job: job.blind or FIX.id in job.named,
    likely=lambda _: True,
    edit=_edit,
    order=20,
    moot="no copy to the GPU is pageable or blocks",
    pins_batches=True,
    uses_pinned_rate=True,
)
