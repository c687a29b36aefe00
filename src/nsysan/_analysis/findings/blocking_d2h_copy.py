"""A bulk read from the GPU holds the host, and empties the queue."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes import async_d2h_copy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(
        at_site("A blocking copy to the host", evidence), [async_d2h_copy.FIX.advise(setup.program)]
    )


KIND = FindingKind(
    Owner.BLOCKING_D2H_COPY,
    "Blocking copy from the GPU",
    _describe,
)
