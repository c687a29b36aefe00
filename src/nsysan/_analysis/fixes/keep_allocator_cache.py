"""Let the allocator keep the memory that the next step needs."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.routes import Edits, Remove
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.edits import Setting, remove


def _edit(chain: Chain, setting: Setting) -> bool:
    frees = chain.where(RowKind.FREE)
    chain.drop(frees)
    return remove(chain, Spent.ALLOC) or bool(frees.any())


FIX = Fix(
    id="keep_allocator_cache",
    title="Keep the allocator's cache",
    label="no empty_cache()",
    routes=(
        Edits(
            "Remove `torch.cuda.empty_cache()` from the loop.",
            (Remove("empty_cache", lambda facts: facts.cache_emptied),),
        ),
    ),
    seen=("cuda_alloc",),
    wanted=lambda job: bool(job.facts.cache_emptied),
    edit=_edit,
    order=53,
    moot="the steps neither allocate nor free CUDA memory",
    assumes="Memory suffices, and no step allocates or frees any.",
)
