"""Kernels finish sooner than the host can launch the next."""

from dataclasses import replace

import numpy as np

from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.findings.allocator_churn import KEEP_ALLOCATOR_CACHE
from nsysan._analysis.findings.blocking_d2h_copy import ASYNC_D2H_COPY
from nsysan._analysis.findings.blocking_h2d_copy import MERGE_COPIES, PINNED_ASYNC_COPY
from nsysan._analysis.findings.host_sync import REMOVE_SYNC
from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.opportunities import fused_optimizer
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Setting
from nsysan._analysis.replay.scenarios import SCENARIOS
from nsysan._base.units import duration

_GRAPH_LAUNCH_NS = 50_000
_GRAPH_NODE_NS = 200
_BAD, _USUAL, _GOOD = SCENARIOS
_TRAINING = """\
from nsysan.torch import GraphedStep
@GraphedStep  # Adam and AdamW need capturable=True
def train_step(inputs, targets):
    optimizer.zero_grad()
    loss = criterion(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss
loss = train_step(inputs, targets)  # in the loop"""
_INFERENCE = """\
from nsysan.torch import GraphedStep
predict = GraphedStep(torch.no_grad()(model))
outputs = predict(inputs)  # in the loop"""
_UNDO = {
    Drain.SYNC: (REMOVE_SYNC, fused_optimizer.KIND.fix),
    Drain.UPLOAD: (PINNED_ASYNC_COPY, MERGE_COPIES),
    Drain.DOWNLOAD: (ASYNC_D2H_COPY,),
    Drain.FREE: (KEEP_ALLOCATOR_CACHE,),
}
_LARGER = Remedy("Use a larger batch", "Each launch then brings more work.")


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording("Launching kernels more slowly than the GPU runs them", _remedies(setup))


def _remedies(setup: JobSetup) -> list[Remedy]:
    program = setup.program
    if program.framework in ("jax", "tensorflow"):
        jit = "jax.jit" if program.framework == "jax" else "tf.function(jit_compile=True)"
        return [
            Remedy("Compile more of the step together", f"Put all of it under one `{jit}`."),
            _LARGER,
        ]
    if program.trainer == "vllm" and not setup.uses_graphs:
        return [Remedy("Let vLLM use its CUDA graphs", "Leave `enforce_eager` unset."), _LARGER]
    if program.trainer:  # it owns the step, so that cannot be captured whole
        return [_LARGER]
    graph = Remedy(
        "Replay the whole step as a CUDA graph",
        "Shapes must stay the same.",
        fix=CUDA_GRAPH,
        needs=tuple(fix for drain in sorted(setup.drains_inside) for fix in _UNDO[drain]),
        assumes="the whole step is captured, with fixed shapes",
    )
    if setup.uses_graphs:
        graph = replace(graph, title="Bring more of the step into its CUDA graphs")
    elif setup.communicates:
        graph = replace(graph, detail=f"{graph.detail} Every rank must capture its collectives.")
    elif program.is_pytorch and setup.stepped:
        frozen = "Python in it runs only once, so a learning rate that changes must be a tensor."
        code = _TRAINING if program.training else _INFERENCE
        graph = replace(
            graph, detail=f"{graph.detail} {frozen if program.training else ''}".strip(), code=code
        )
    if graph.needs:
        first = "A graph cannot hold the sync or blocking copy inside the step: remove that first."
        graph = replace(graph, blocked=first)
    if not program.is_pytorch or setup.uses_graphs:
        return [graph, _LARGER]
    partly = Remedy(
        "Replay only the model as graphs",
        '`model.compile(mode="reduce-overhead")` leaves the rest of the step as it is, so it gains '
        "less, and can lose where shapes vary. Measure it: nsysan does not predict it.",
    )
    return [graph, partly]


def _edit(chain: Chain, setting: Setting) -> bool:
    rows = chain.rows
    nodes = chain.where(RowKind.KERNEL, RowKind.DEVICE_COPY) & (rows.host.sum(axis=1) > 0)
    if not nodes.any():
        return False
    rows.host[nodes | ~chain.launches & chain.where(RowKind.OTHER), Spent.DISPATCH] = _GRAPH_NODE_NS
    rows.host[nodes, Spent.DISPATCH] += _GRAPH_LAUNCH_NS * chain.steps / nodes.sum()
    rows.spacing[nodes] = np.minimum(rows.spacing[nodes], setting.scenario.graph_spacing_ns)
    rows.host[nodes & (rows.host[:, Spent.WORK] < setting.scenario.graph_skips_ns), Spent.WORK] = 0
    brief = rows.host[:, Spent.INPUT] < setting.scenario.graph_skips_ns
    if not (setting.input_named or setting.scenario.graph_keeps_inferred_input):
        rows.host[brief, Spent.INPUT] = 0
    return True


CUDA_GRAPH = Fix(
    "cuda_graph",
    "CUDA graph",
    _edit,
    order=60,
    moot="no kernel is launched by itself",
    assumes="All kernels of a step can be captured, and run "
    f"{duration(_GOOD.graph_spacing_ns)} to {duration(_BAD.graph_spacing_ns)} apart. "
    f"Host work of under {duration(_USUAL.graph_skips_ns)} between them is not replayed.",
)
KIND = FindingKind(
    Owner.LAUNCH_BOUND,
    "Launch-bound",
    _describe,
    (CUDA_GRAPH,),
    follows_drain=False,
    has_line=False,
    spares_first_step=True,  # a capture opens on an empty queue
)
