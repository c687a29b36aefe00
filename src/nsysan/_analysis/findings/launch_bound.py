"""Kernels finish sooner than the host can launch the next."""

import numpy as np

from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Proposal, Setting
from nsysan._analysis.replay.scenarios import SCENARIOS
from nsysan._base.units import duration
from nsysan._model.events import Notice
from nsysan._results.diagnosis import Advice

_GRAPH_LAUNCH_NS = 50_000
_GRAPH_NODE_NS = 200
_BAD, _USUAL, _GOOD = SCENARIOS
_PROPOSAL = Proposal(
    "Replay the step as a CUDA graph",
    "Launch less: replay the step as a CUDA graph, or use a larger batch.",
    'model = torch.compile(model, mode="reduce-overhead")\n'
    "# or the whole step, optimizer included: with torch.cuda.graph(graph): ...",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    advice = CUDA_GRAPH.advice(setup)
    if setup.uses_graphs:
        text = "CUDA graphs are in use. Bring more of the step into them, or use a larger batch."
        advice = Advice(advice.fix, text, None)
    return Wording("Launching kernels more slowly than the GPU runs them", [advice])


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
    lambda _: _PROPOSAL,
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
    CUDA_GRAPH,
    follows_drain=False,
    has_line=False,
    spares_first_step=True,  # a capture opens on an empty queue
    like_lost_work=True,
    warning=Notice(
        "profiler_slows_launches",
        "The profiler itself slows every launch, so without it the job runs faster than "
        "this. Time it unprofiled before and after a fix.",
    ),
)
