"""Adam as eight passes over the weights, where one would do."""

import numpy as np

from nsysan._analysis.fixes.fix import Obstacle
from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import Factor, Mix
from nsysan._analysis.fixes.routes import Callee, Edits, Keywords, Words
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._base.arrays import Array
from nsysan._model.kernels import Work

_TIME = Factor(0.5, 0.37, 0.3)  # it reads or writes a weight's worth 7 times, for about 20
_LAUNCHES = Factor(0.3, 0.1, 0.02)


def _find(mix: Mix) -> dict[str, Array]:
    if mix.of(Work.FUSED_OPTIMIZER).any():
        return {}
    return {FIX.subject: mix.of(Work.UNFUSED_ADAM)}


def _shorten(mix: Mix) -> None:
    mix.fuse(mix.of(Work.UNFUSED_ADAM), _TIME, _LAUNCHES)
    mix.work[mix.of(Work.UNFUSED_ADAM)] = Work.FUSED_OPTIMIZER


def _drop_scaler_sync(chain: Chain) -> None:
    """GradScaler reads its check of the gradients, unless it can hand that to a fused optimizer."""
    work = chain.rows.work
    row = np.arange(len(work))
    checked, updated = (
        np.maximum.accumulate(np.where(work == each, row, -1))
        for each in (Work.GRADIENT_CHECK, Work.FUSED_OPTIMIZER)
    )
    following = np.minimum.accumulate(np.where(chain.where(RowKind.KERNEL), row, row[-1])[::-1])
    opens_update = work[following[::-1]] == Work.FUSED_OPTIMIZER
    chain.drop(chain.where(RowKind.SYNC) & (checked > updated) & opens_update)


FIX: KernelFix = KernelFix(
    id="fused_optimizer",
    title="Fuse the optimizer",
    label="fused optimizer",
    numerics="Only rounding changes: the update is the same.",
    routes=(
        Words('Give TrainingArguments `optim="adamw_torch_fused"`.', only=("transformers",)),
        Edits(
            "Add `fused=True` where you make your Adam or AdamW, in place of any `foreach`. The "
            "model must be on the GPU by then.",
            (Keywords(Callee.OPTIMIZER, {"fused": True}, if_given={"foreach": False}),),
        ),
    ),
    seen=("syncs",),
    hazards=(
        Obstacle(
            lambda f: f.optimizers and not any(each.can_fuse for each in f.optimizers),
            "The optimizer is fused already, or has no fused form.",
        ),
        Obstacle(
            lambda f: f.scales_loss and any(each.kind == "SGD" for each in f.optimizers),
            "Do not fuse SGD under a GradScaler: a skipped first step leaves NaN in its momentum.",
        ),
        Obstacle(
            lambda f: f.scales_loss and "resumes" in f.uses,
            "An older checkpoint turns `fused=True` off again, and the GradScaler then crashes. "
            "Fuse only a run that starts afresh.",
        ),
        Obstacle(
            lambda f: "trainer_clips" in f.uses,
            "Lightning refuses to clip a fused optimizer's gradients under mixed precision.",
        ),
    ),
    edit_host=_drop_scaler_sync,
    subject="Adam's update as separate kernels",
    find=_find,
    shorten=_shorten,
    order=55,
    moot="the optimizer is fused already, or is not Adam",
    assumes="The optimizer is Adam or AdamW. With it fused, a GradScaler no longer waits.",
)
