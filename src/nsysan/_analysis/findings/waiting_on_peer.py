"""The host waits for another rank."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._results.diagnosis import Advice


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    advice = Advice(None, "Find the rank that the others wait for.", "nsysan ranks FOLDER")
    return Wording(at_site("Waiting for another rank", evidence), [advice])


KIND = FindingKind(Owner.WAITING_ON_PEER, "Waiting on a peer", _describe, follows_drain=False)
