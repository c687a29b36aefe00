"""Kernels finish sooner than the host can launch the next."""

from dataclasses import replace

from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.findings.kind import FindingKind, Wording, out_of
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
from nsysan._analysis.frameworks.registry import find_trap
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


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording("Launching kernels more slowly than the GPU runs them", _remedies(setup))


def _remedies(setup: JobSetup) -> list[Remedy]:
    program = setup.program
    trap = find_trap(KIND.id, program.traits)
    if trap and not (program.trainer and setup.uses_graphs):
        return [out_of(trap, setup), _LARGER]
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
    ]


KIND: FindingKind = FindingKind(
    Owner.LAUNCH_BOUND,
    "Launch-bound",
    _describe,
    follows_drain=False,
    has_line=False,
    spares_first_step=True,  # a capture opens on an empty queue
)
