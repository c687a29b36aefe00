"""Kernels finish sooner than the host can launch the next."""

from dataclasses import replace

from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.fixes import (
    async_d2h_copy,
    cuda_graph,
    fused_optimizer,
    keep_allocator_cache,
    merge_copies,
    model_graphs,
    pinned_async_copy,
    remove_sync,
)
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.frameworks.registry import FRAMEWORKS
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup

_UNDO = {
    Drain.SYNC: (remove_sync.FIX, fused_optimizer.FIX),
    Drain.UPLOAD: (pinned_async_copy.FIX, merge_copies.FIX),
    Drain.DOWNLOAD: (async_d2h_copy.FIX,),
    Drain.FREE: (keep_allocator_cache.FIX,),
}
_LARGER = Remedy("Use a larger batch", "Each launch then brings more work.")
_STATIC = Remedy(
    "Decode with a static cache, compiled",
    "A cache that grows changes the shapes with each token, so the loop cannot be replayed as it "
    'is. In transformers, give `generate()` `cache_implementation="static"`, which also compiles '
    "the decoding step. Where prompts vary in width, call `KeptCache(model).generate(...)` of "
    "`nsysan.torch` instead, so that its graph is recorded only once. In your own loop, allocate "
    'the cache at its full length, and compile one token\'s pass with `mode="reduce-overhead"`.',
)
_NO_RECORDS = Remedy(
    "Run under `torch.inference_mode()`",
    "If it does not already. That spares each operator some bookkeeping, also beyond `no_grad`.",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording("Launching kernels more slowly than the GPU runs them", _remedies(setup))


def _remedies(setup: JobSetup) -> list[Remedy]:
    program = setup.program
    own = next(
        filter(None, (f.fewer_launches for f in FRAMEWORKS.values() if f.id in program.traits)),
        None,
    )
    if own and not (program.trainer and setup.uses_graphs):
        return [Remedy(*own), _LARGER]
    if program.generates and program.is_pytorch and not program.trainer:
        return for_generation(setup)
    if program.trainer:  # it owns the step, so that cannot be captured whole
        return [_LARGER]
    graph = Remedy(
        cuda_graph.FIX.title,
        "Shapes must stay the same.",
        fix=cuda_graph.FIX,
        needs=tuple(fix for drain in sorted(setup.drains_inside) for fix in _UNDO[drain]),
        assumes="the whole step is captured, with fixed shapes",
    )
    if setup.uses_graphs:
        graph = replace(graph, title="Bring more of the step into its CUDA graphs")
    elif setup.communicates:
        graph = replace(graph, detail=f"{graph.detail} Every rank must capture its collectives.")
    elif setup.stepped:
        how = cuda_graph.FIX.advise(program)
        graph = replace(graph, detail=f"{graph.detail} {how.detail}".strip(), code=how.code)
    if graph.needs:
        first = "A graph cannot hold the sync or blocking copy inside the step: remove that first."
        graph = replace(graph, blocked=first)
    if not program.is_pytorch or setup.uses_graphs:
        return [graph, _LARGER]
    partly = model_graphs.FIX.advise(program)
    return [
        graph,
        Remedy(partly.title, f"Call `{partly.code}`. " * bool(partly.code) + partly.detail),
        *[_NO_RECORDS] * (not program.training),
    ]


def for_generation(setup: JobSetup) -> list[Remedy]:
    """Nothing is predicted: a step's graph cannot hold a cache that grows with each token."""
    larger = Remedy(
        "Generate for more prompts at once",
        "A token costs the host the same for one prompt as for many. Sort them by length, so that "
        "little is padded. A server such as vLLM does both.",
    )
    return (
        [larger] if setup.uses_graphs or setup.program.trainer else [_STATIC, larger, _NO_RECORDS]
    )


KIND = FindingKind(
    Owner.LAUNCH_BOUND,
    "Launch-bound",
    _describe,
    follows_drain=False,
    has_line=False,
    spares_first_step=True,  # a capture opens on an empty queue
)
