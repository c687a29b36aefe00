"""The host waits for another rank."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(at_site("Waiting for another rank", evidence), [])


KIND = FindingKind(
    Owner.WAITING_ON_PEER,
    "Waiting for another rank",
    _describe,
    follows_drain=False,
    last=Remedy(
        "Find the rank that the others wait for", "Give `nsysan ranks` every rank's trace."
    ),
)
