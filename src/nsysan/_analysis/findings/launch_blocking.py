"""Every launch waits for its own kernel, so there is never a queue."""

from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    detail = "It is meant for debugging. Look in the environment and at the top of the script."
    return Wording(
        "Waiting for each kernel at its launch, as under CUDA_LAUNCH_BLOCKING=1,",
        [Remedy("Unset CUDA_LAUNCH_BLOCKING", detail)],
        evidence=["Launches return only once their kernels have ended"],
    )


KIND = FindingKind(
    Owner.LAUNCH_BLOCKING, "Blocking launches", _describe, follows_drain=False, has_line=False
)
