"""While gradients accumulate, only the last backward pass has to reduce them."""

from nsysan._analysis.fixes.fix import NO_DDP, Fix
from nsysan._analysis.fixes.routes import Edits, Reshape

FIX = Fix(
    id="no_sync",
    title="Reduce gradients once a step",
    label="no_sync()",
    routes=(Edits("", (Reshape.NO_SYNC,), only=("pytorch", "own_loop")),),
    obstacles=(NO_DDP,),
    wanted=lambda job: job.facts.ranks > 1,
)
