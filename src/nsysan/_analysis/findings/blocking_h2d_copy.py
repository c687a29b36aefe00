"""An upload holds the host, and empties the queue."""

from dataclasses import replace

import numpy as np

from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup, Uploads
from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.fix import Fix, Setting, in_segments_of, unblock
from nsysan._base.units import size

_SMALL_BYTES = 4096
_COPY = "batch = batch.to(device, non_blocking=True)"


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    uploads, site = setup.blocking_uploads, setup.loader_site
    subject = (
        f"A blocking copy {'to the GPU' if uploads and uploads.pinned else 'from pageable memory'}"
    )
    if uploads is None:
        return Wording(at_site(subject, evidence), [])
    if uploads.kind == "values":
        subject = "Copying small values to the GPU one by one"
    unpinned = uploads.kind == "batch" and site and site.pin_memory is False
    return Wording(
        at_site(subject, evidence),
        _remedies(uploads, setup),
        describe_uploads(uploads, setup) if uploads.kind != "batch" else None,
        sites=[site] if site and unpinned else [],
    )


def describe_uploads(uploads: Uploads, setup: JobSetup) -> str:
    count = f"{uploads.count:,.0f}" if uploads.count >= 1 else f"{uploads.count:.2g}"
    copies = "It is 1 copy" if count == "1" else f"There are {count} copies"
    return (
        copies + (f" of {size(uploads.each)}" if uploads.each else "") + " a step" * setup.stepped
    )


def _remedies(uploads: Uploads, setup: JobSetup) -> list[Remedy]:
    torch = setup.program.is_pytorch
    if uploads.kind in ("value", "values"):
        once = Remedy(
            "Make the value on the GPU",
            "Upload a constant once, before the loop, and keep it there."
            + " A scalar can stay a Python number, or be made by:" * torch,
            "value = torch.full((), number, device=device)" if torch else None,
            MERGE_COPIES,
        )
        together = Remedy(
            "Copy the values together",
            "Gather them on the host, and upload them in one copy.",
            "together = torch.tensor(values).to(device, non_blocking=True)" if torch else None,
            MERGE_COPIES,
        )
        return [together] * (uploads.kind == "values") + [once]
    remedy = Remedy("Pin the batch and copy without blocking", fix=PINNED_ASYNC_COPY)
    site, pinned = setup.loader_site, "batch = batch.pin_memory().to(device, non_blocking=True)"
    if uploads.kind != "batch":
        remedy = replace(remedy, title="Pin the memory and copy without blocking")
    if not torch:
        detail = {
            "jax": "Call `jax.device_put` on the next batch before the present step is awaited.",
            "tensorflow": "End the pipeline with `tf.data.experimental.prefetch_to_device`.",
        }.get(setup.program.framework or "", "Use cudaMallocHost and cudaMemcpyAsync.")
        return [replace(remedy, detail=detail)]
    if setup.program.trainer == "transformers":
        options = 'dataloader_pin_memory=True, accelerator_config={"non_blocking": True}'
        return [replace(remedy, detail=f"Give TrainingArguments `{options}`.")]
    if uploads.pinned:
        return [
            replace(
                remedy, title="Copy without blocking", detail="It is pinned already.", code=_COPY
            )
        ]
    if uploads.kind != "batch":
        return [replace(remedy, detail="Pin each tensor once, and give `non_blocking=True`.")]
    if site and site.pin_memory:
        return [
            replace(remedy, detail="The loader pins its batches, but not this tensor.", code=pinned)
        ]
    if not setup.has_dataloader:
        return [
            replace(remedy, detail="A loader does that with `pin_memory=True`; or:", code=pinned)
        ]
    code = "loader = DataLoader(dataset, pin_memory=True, **other_options)"
    return [replace(remedy, code=code if setup.program.trainer else f"{code}\n{_COPY}")]


def _pin(chain: Chain, setting: Setting) -> bool:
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


def _merge(chain: Chain, setting: Setting) -> bool:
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


PINNED_ASYNC_COPY = Fix(
    "pinned_async_copy",
    "Pinned, non-blocking copy",
    _pin,
    order=20,
    moot="no copy to the GPU is pageable or blocks",
    pins_batches=True,
    uses_pinned_rate=True,
)
MERGE_COPIES = Fix(
    "merge_copies",
    "Merged copies",
    _merge,
    order=15,
    moot="no small copies to the GPU follow each other or block",
    assumes="Small uploads between two kernels become one, and gathering them costs nothing.",
)
KIND = FindingKind(
    Owner.BLOCKING_H2D_COPY,
    "Blocking copy to the GPU",
    _describe,
    (PINNED_ASYNC_COPY, MERGE_COPIES),
)
