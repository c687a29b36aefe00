"""Launch all of a step's kernels at once."""

import numpy as np

from nsysan._analysis.fixes.fix import NO_GPU, ONE_RANK, Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Reshape, Words
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.edits import Setting
from nsysan._analysis.replay.scenarios import SCENARIOS
from nsysan._base.units import duration

_GRAPH_LAUNCH_NS = 50_000
_GRAPH_NODE_NS = 200
_BAD, _USUAL, _GOOD = SCENARIOS
_TRAINING = """\
from nsysan.torch import GraphedStep
@GraphedStep  # Adam and AdamW are best made with capturable=True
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


FIX: Fix = Fix(
    id="cuda_graph",
    title="Replay the whole step as a CUDA graph",
    label="CUDA graph",
    numerics="Rounding changes in the optimizer's update. A random tensor that the step made on "
    "the host may be drawn on the GPU.",
    routes=(
        Edits("", (Reshape.STEP,), ("pytorch", "training", "own_loop"), advised=False),
        Words(
            "Nothing in it may wait for the GPU. Step a scheduler outside it.",
            _TRAINING,
            only=("pytorch", "training"),
        ),
        Words("", _INFERENCE, only=("pytorch",)),
    ),
    obstacles=(
        NO_GPU,
        ONE_RANK,
        Obstacle(
            lambda facts: not all(model.fixed_shapes for model in facts.models),
            "The shapes of its batches vary.",
        ),
        Obstacle(
            lambda facts: "accelerate" in facts.uses, "accelerate counts the steps in Python."
        ),
    ),
    wanted=lambda job: job.blind or job.has_gaps or FIX.id in job.named,
    replaces=("model_graphs",),
    fails_with="captur",
    seen=("graphs",),
    edit=_edit,
    order=60,
    moot="no kernel is launched by itself",
    assumes="All kernels of a step can be captured, and run "
    f"{duration(_GOOD.graph_spacing_ns)} to {duration(_BAD.graph_spacing_ns)} apart. "
    f"Host work of under {duration(_USUAL.graph_skips_ns)} between them is not replayed.",
)
