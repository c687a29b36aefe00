"""Small operations that each read and write whole tensors, where a compiler would fuse them."""

from nsysan._analysis.fixes.fix import Obstacle
from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import Factor, Mix
from nsysan._analysis.fixes.routes import Edits, Flag, Insert, Option, Words
from nsysan._base.arrays import Array
from nsysan._model.kernels import PRODUCTS, Work

_NORMS = (
    Work.LAYER_NORM,
    Work.GROUP_NORM,
    Work.BATCH_NORM_CUDNN,
    Work.BATCH_NORM_ATEN,
    Work.BATCH_NORM_NHWC,
)
_GROUPS = {
    "element-wise kernels": ((Work.ELEMENTWISE,), Factor(0.8, 0.5, 0.25)),
    # Those of the logits, in the loss, are no part of the model and stay.
    "casts and copies": ((Work.CAST, Work.COPY), Factor(0.9, 0.35, 0.15)),
    "normalisation": (_NORMS, Factor(1.0, 0.7, 0.45)),
    "softmax and reductions": ((Work.SOFTMAX, Work.REDUCTION), Factor(1.0, 0.8, 0.5)),
    "attention scores": ((Work.ATTENTION_SCORES,), Factor(0.5, 0.3, 0.15)),
}
_LAUNCHES = Factor(0.8, 0.45, 0.2)


def _find(mix: Mix) -> dict[str, Array]:
    # Without products this is no network, and there is no model to compile.
    if mix.of(Work.COMPILED).any() or not mix.of(*PRODUCTS).any():
        return {}
    return {name: mix.of(*works) for name, (works, _) in _GROUPS.items()}


def _shorten(mix: Mix) -> None:
    for works, factor in _GROUPS.values():
        mix.fuse(mix.of(*works), factor, _LAUNCHES)


def insertions(call: str, text: str, only: tuple[str, ...]) -> tuple[Edits, Edits]:
    stock = Insert("torch._dynamo.config.wrap_top_frame = True", lambda m: m.stock, False)
    unreplicated = Insert(
        f"if torch.cuda.device_count() < 2:  # not for DataParallel's replicas\n    {call}"
    )
    return (
        Edits(text, (stock, unreplicated), (*only, "data_parallel")),
        Edits(text, (stock, Insert(call)), only),
    )


REPLICAS = Obstacle(
    lambda facts: "data_parallel" in facts.uses and not facts.one_gpu,
    "DataParallel's replicas of a compiled model run the original. Use DistributedDataParallel.",
)
GENERATES = Obstacle(
    lambda facts: facts.generates, "In generate() the shapes change with each token."
)
FLAG = Flag(("--compile", "--torch-compile", "--torchcompile", "--use-compile"))
FIX: KernelFix = KernelFix(
    id="compile",
    title="Compile the model",
    label="torch.compile",
    numerics="Rounding changes, and dropout draws other numbers.",
    routes=(
        FLAG,
        Option(("transformers",), {"torch_compile": True}),
        # Lightning calls training_step, and so passes the module's own `forward` by.
        Words(
            "Call `.compile()` on the network inside your LightningModule, once.",
            only=("lightning",),
        ),
        # Unlike `model = torch.compile(model)`, this leaves the keys of a checkpoint as they are.
        *insertions(
            "{model}.compile()",
            "Compile the model once, before the loop. The first step then takes a minute or so, as "
            "may a new input shape. Checkpoint keys stay as they are. A bare container, such as "
            "nn.Sequential, needs `torch._dynamo.config.wrap_top_frame = True` under PyTorch 2.11.",
            ("pytorch",),
        ),
    ),
    hazards=(REPLICAS,),
    obstacles=(
        Obstacle(lambda facts: facts.compiled, "The program is compiled already."),
        GENERATES,
    ),
    # It leaves the host's work as it is under a graph, and model_graphs saves more of that.
    wanted=lambda job: (
        not (job.has_few_kernels and ("model_graphs" in job.pending or "cuda_graph" in job.kept))
    ),
    slow_start=True,
    fails_with="(?i)dynamo|inductor|compiler",
    changes_graphs=True,
    subject="small operations that a compiler could fuse",
    find=_find,
    shorten=_shorten,
    order=56,
    moot="torch.compile is in use, or there is nothing to fuse",
    assumes="The model compiles with few graph breaks, and holds the kernels that are fused.",
)
