"""Small operations that each read and write whole tensors, where a compiler would fuse them."""

from nsysan._analysis.opportunities.kind import Job, OpportunityKind, Remedy
from nsysan._analysis.opportunities.mix import Factor, Mix
from nsysan._base.intervals import Array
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


def _advise(job: Job) -> Remedy | None:
    if not job.pytorch:
        return None
    if job.trainer == "transformers":
        return Remedy("Give TrainingArguments `torch_compile=True`.")
    if job.trainer == "lightning":  # it calls training_step, and so passes the module's own by
        return Remedy("Call `.compile()` on the network inside your LightningModule, once.")
    return Remedy(
        "Compile the model once, before the loop. The first step then takes a minute or so, as "
        "may a new input shape. Checkpoint keys stay as they are.",
        "model.compile()",
    )


KIND = OpportunityKind(
    "compile",
    "Compile the model",
    "small operations that a compiler could fuse",
    "Rounding changes, and dropout draws other numbers.",
    _find,
    _shorten,
    _advise,
    order=56,
    moot="torch.compile is in use, or there is nothing to fuse",
    assumes="The model compiles with few graph breaks, and holds the kernels that are fused.",
)
