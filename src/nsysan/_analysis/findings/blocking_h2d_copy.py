"""An upload holds the host, and empties the queue."""

from dataclasses import replace

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes import merge_copies, pinned_async_copy, routes
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup, Uploads
from nsysan._base.units import size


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
            merge_copies.FIX,
        )
        return [merge_copies.FIX.advise(setup.program)] * (uploads.kind == "values") + [once]
    remedy = pinned_async_copy.FIX.advise(setup.program)
    site, pinned = setup.loader_site, "tensor = tensor.pin_memory().to(device, non_blocking=True)"
    if uploads.kind != "batch":
        remedy = replace(remedy, title="Pin the memory and copy without blocking")
    if not remedy.code:
        return [remedy]
    if uploads.pinned:
        title, code = "Copy without blocking", routes.example(pinned_async_copy.UNBLOCK)
        remedy = replace(remedy, title=title, detail="It is pinned already.", code=code)
    elif uploads.kind != "batch":
        detail = "Pin each tensor once, and give `non_blocking=True`."
        remedy = replace(remedy, detail=detail, code=None)
    elif site and site.pin_memory:
        detail = "The loader pins its batches, but not this tensor."
        remedy = replace(remedy, detail=detail, code=pinned)
    elif not setup.has_dataloader:
        detail = "A loader does that with `pin_memory=True`; or:"
        remedy = replace(remedy, detail=detail, code=pinned)
    return [remedy]


KIND = FindingKind(
    Owner.BLOCKING_H2D_COPY,
    "Blocking copy to the GPU",
    _describe,
)
