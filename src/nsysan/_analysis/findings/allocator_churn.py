"""Steps free CUDA memory and allocate it again."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Proposal, Setting, remove
from nsysan._model.names import HOST_MEMORY_CALL
from nsysan._results.diagnosis import Advice

_PROPOSAL = Proposal(
    "Keep the allocator's cache",
    "Leave PyTorch's memory cache alone inside the loop.",
    "# remove torch.cuda.empty_cache(); if memory is short or shapes vary, start with\n"
    "# PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    advice = KEEP_ALLOCATOR_CACHE.advice(setup)
    if evidence.host and HOST_MEMORY_CALL.match(evidence.host[0].call or ""):
        code = (
            "pinned = torch.empty(shape, pin_memory=True)  # before the loop\npinned.copy_(batch)"
        )
        advice = Advice(advice.fix, "Allocate pinned memory once and reuse it.", code)
    return Wording(at_site("Freeing and allocating CUDA memory", evidence), [advice])


def _edit(chain: Chain, setting: Setting) -> bool:
    frees = chain.where(RowKind.FREE)
    chain.drop(frees)
    return remove(chain, Spent.ALLOC) or bool(frees.any())


KEEP_ALLOCATOR_CACHE = Fix(
    "keep_allocator_cache",
    "Keep allocator cache",
    lambda _: _PROPOSAL,
    _edit,
    order=53,
    moot="the steps neither allocate nor free CUDA memory",
    assumes="Memory suffices, and no step allocates or frees any.",
)
KIND = FindingKind(Owner.ALLOCATOR_CHURN, "Allocator churn", _describe, KEEP_ALLOCATOR_CACHE)
