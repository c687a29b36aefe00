"""Steps free GPU memory and allocate it again."""

from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Setting, remove
from nsysan._model.names import HOST_MEMORY_CALL

_EMPTIES = "Remove `torch.cuda.empty_cache()` from the loop."
_FREES = (
    "Unset PYTORCH_NO_CUDA_MEMORY_CACHING. If that is not set, memory is short, and "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True helps."
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    title, detail = "Allocate once, before the loop", "Or use a pool, as cudaMallocAsync does."
    if evidence.host and HOST_MEMORY_CALL.match(evidence.host[0].call or ""):
        title = "Allocate pinned memory once"
        detail = "Wait for a buffer's last copy to end before you fill it again."
    elif setup.program.trainer == "transformers" and evidence.library_site:
        title, detail = "Keep the allocator's cache", "Leave `torch_empty_cache_steps` unset."
    elif setup.program.is_pytorch:
        title, detail = "Keep the allocator's cache", _EMPTIES
        if not any("empty_cache" in (site.call or site.via or "") for site in evidence.sites):
            # Autograd calls no Python, so only the allocator itself frees on its thread.
            in_operators = any(host.in_autograd for host in evidence.host)
            detail = _FREES if in_operators else f"{_EMPTIES} Is there none? {_FREES}"
    remedy = Remedy(title, detail, fix=KEEP_ALLOCATOR_CACHE, assumes="memory suffices")
    return Wording(at_site("Freeing and allocating CUDA memory", evidence), [remedy])


def _edit(chain: Chain, setting: Setting) -> bool:
    frees = chain.where(RowKind.FREE)
    chain.drop(frees)
    return remove(chain, Spent.ALLOC) or bool(frees.any())


KEEP_ALLOCATOR_CACHE = Fix(
    "keep_allocator_cache",
    "Keep allocator cache",
    _edit,
    order=53,
    moot="the steps neither allocate nor free CUDA memory",
    assumes="Memory suffices, and no step allocates or frees any.",
)
KIND = FindingKind(Owner.ALLOCATOR_CHURN, "Allocator churn", _describe, (KEEP_ALLOCATOR_CACHE,))
