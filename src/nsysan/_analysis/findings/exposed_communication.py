"""A collective runs, and no kernel beside it."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    detail = "A collective also runs while it waits for the slowest rank. `nsysan ranks` finds it."
    return Wording(
        at_site("Communication with no compute beside it", evidence),
        [Remedy("Look for a straggler first", detail)],
        evidence=["Collectives run while no other kernel does"],
    )


KIND = FindingKind(Owner.EXPOSED_COMMUNICATION, "Exposed communication", _describe)
