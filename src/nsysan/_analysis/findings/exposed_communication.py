"""A collective runs, and no kernel beside it."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._results.diagnosis import Advice


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    text = "A collective also runs while it waits for the slowest rank. Look for one first."
    return Wording(
        at_site("Communication with no compute beside it", evidence),
        [Advice(None, text, "nsysan ranks FOLDER")],
        evidence=["NCCL kernels run while no other kernel does"],
    )


KIND = FindingKind(Owner.EXPOSED_COMMUNICATION, "Exposed communication", _describe)
