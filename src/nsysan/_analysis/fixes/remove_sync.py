"""Do not wait for the GPU in each step."""

from nsysan._analysis.fixes.fix import NO_GPU, Fix
from nsysan._analysis.fixes.routes import Edits, Keywords, Named, Option, Reshape
from nsysan._analysis.replay.chain import Chain, RowKind
from nsysan._analysis.replay.edits import Setting


def _edit(chain: Chain, setting: Setting) -> bool:
    syncs = chain.where(RowKind.SYNC)
    chain.drop(syncs)
    return bool(syncs.any())


_METRIC = Named(
    r"torchmetrics\..*",
    "torchmetrics",
    lambda facts, name: any(each.endswith(name) for each in facts.checked_metrics),
)
FIX: Fix = Fix(
    id="remove_sync",
    title="Remove the sync",
    label="no sync",
    routes=(
        Option(("transformers",), {"logging_nan_inf_filter": False}),
        Edits("", (Reshape.SUMS, Keywords(_METRIC, {"validate_args": False})), advised=False),
    ),
    obstacles=(NO_GPU,),
    wanted=lambda job: job.blind or FIX.id in job.named,
    likely=lambda _: True,
    seen=("syncs",),
    edit=_edit,
    order=50,
    moot="the steps hold no sync and read no scalar",
    assumes="Every sync and scalar read in the steps goes; the host's work stays.",
)
