"""A copy does not hold the host, but no kernel runs beside it."""

from dataclasses import replace

from nsysan._analysis.findings.blocking_h2d_copy import describe_uploads
from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes import async_d2h_copy, copy_stream, pinned_async_copy
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._model.events import Direction


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = at_site("A copy with no compute beside it", evidence)
    copy, uploads = evidence.copies[0] if evidence.copies else None, setup.uploads
    if copy and copy.direction == Direction.PEER:
        return Wording(
            subject, [Remedy("Copy between GPUs beside other work", "Use a second stream.")]
        )
    if copy and copy.direction == Direction.DEVICE_TO_HOST and not copy.own_stream:
        return Wording(
            subject, [replace(async_d2h_copy.FIX.advise(setup.program), fix=copy_stream.FIX)]
        )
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
        remedy = copy_stream.FIX.advise(setup.program)
        # A pageable copy holds the host on any stream.
        remedy = replace(
            remedy, code=remedy.code if iterates else None, needs=(pinned_async_copy.FIX,)
        )
    return Wording(subject, [remedy])


KIND = FindingKind(Owner.UNOVERLAPPED_COPY, "Copy not overlapped", _describe)
