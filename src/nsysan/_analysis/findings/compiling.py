"""The loop stops while a compiler runs."""

from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.fixes import remove_host_work
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    detail = "A new shape or Python value compiles anew. Pad to a few shapes."
    if setup.program.is_pytorch:
        detail += " Or compile with `dynamic=True`. TORCH_LOGS=recompiles says what changed."
    elif setup.program.framework == "jax":
        detail += " JAX_LOG_COMPILES=1 says what is compiled."
    detail += " If it happens only at the start, capture later."
    remedies = (
        [Remedy("Stop recompiling", detail, fix=remove_host_work.FIX)] if evidence.host else []
    )
    return Wording("Compiling inside the loop", remedies)


KIND = FindingKind(Owner.COMPILING, "Compiling", _describe, follows_drain=False, has_line=False)
