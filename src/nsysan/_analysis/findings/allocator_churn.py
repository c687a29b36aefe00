"""Steps free GPU memory and allocate it again."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes import keep_allocator_cache
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._model.names import HOST_MEMORY_CALL

_FREES = (
    "Unset PYTORCH_NO_CUDA_MEMORY_CACHING. If that is not set, memory is short, and "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True helps."
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    remedy = keep_allocator_cache.FIX.advise(setup.program)
    title, detail = remedy.title, remedy.detail
    if evidence.host and HOST_MEMORY_CALL.match(evidence.host[0].call or ""):
        title = "Allocate pinned memory once"
        detail = "Wait for a buffer's last copy to end before you fill it again."
    elif evidence.library_site and setup.program.trainer == "transformers":
        detail = "Leave `torch_empty_cache_steps` unset."
    elif not detail:
        title, detail = "Allocate once, before the loop", "Or use a pool, as cudaMallocAsync does."
    elif not any("empty_cache" in (site.call or site.via or "") for site in evidence.sites):
        # Autograd calls no Python, so only the allocator itself frees on its thread.
        in_operators = any(host.in_autograd for host in evidence.host)
        detail = _FREES if in_operators else f"{detail} Is there none? {_FREES}"
    remedy = Remedy(title, detail, fix=remedy.fix, assumes="memory suffices")
    return Wording(at_site("Freeing and allocating CUDA memory", evidence), [remedy])


KIND = FindingKind(Owner.ALLOCATOR_CHURN, "Allocator churn", _describe)
