"""The loop stops while a library compiles, or searches for its best kernel."""

from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.fixes import remove_host_work
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    detail = "Pad to a few shapes. If it happens only at the start, capture later."
    remedies = (
        [Remedy("Stop recompiling", detail, fix=remove_host_work.FIX)] if evidence.host else []
    )
    return Wording("Compiling or autotuning inside the loop", remedies)


KIND = FindingKind(Owner.COMPILING, "Compiling", _describe, follows_drain=False, has_line=False)
