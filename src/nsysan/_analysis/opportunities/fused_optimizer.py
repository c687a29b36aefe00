"""Adam as eight passes over the weights, where one would do."""

import numpy as np

from nsysan._analysis.opportunities.kind import Job, OpportunityKind, Remedy
from nsysan._analysis.opportunities.mix import Factor, Mix
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._base.intervals import Array
from nsysan._model.kernels import Work

_TIME = Factor(0.5, 0.37, 0.3)  # it reads or writes a weight's worth 7 times, for about 20
_LAUNCHES = Factor(0.3, 0.1, 0.02)


def _find(mix: Mix) -> dict[str, Array]:
    if mix.of(Work.FUSED_OPTIMIZER).any():
        return {}
    return {KIND.subject: mix.of(Work.UNFUSED_ADAM)}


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


def _advise(job: Job) -> Remedy | None:
    if not job.pytorch:
        return None
    if job.trainer == "transformers":
        return Remedy('Give TrainingArguments `optim="adamw_torch_fused"`.')
    return Remedy(
        "Add `fused=True` where you make your Adam or AdamW, in place of any `foreach`. The model "
        "must be on the GPU by then.",
        "optimizer = torch.optim.AdamW(model.parameters(), **settings, fused=True)  # or Adam",
    )


KIND: OpportunityKind = OpportunityKind(
    "fused_optimizer",
    "Fuse the optimizer",
    "Adam's update as separate kernels",
    "Only rounding changes: the update is the same.",
    _find,
    _shorten,
    _advise,
    order=55,
    moot="the optimizer is fused already, or is not Adam",
    assumes="The optimizer is Adam or AdamW. With it fused, a GradScaler no longer waits.",
    edit_host=_drop_scaler_sync,
)
