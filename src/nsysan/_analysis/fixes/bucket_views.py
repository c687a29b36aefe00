"""DistributedDataParallel copies each gradient into its bucket and back, unless they are one."""

from nsysan._analysis.fixes.fix import NO_DDP, Fix
from nsysan._analysis.fixes.routes import Edits, Keywords, Named

DDP = Named(r"torch\..*DistributedDataParallel", "DistributedDataParallel")
FIX = Fix(
    id="bucket_views",
    title="Keep the gradients in their buckets",
    label="gradients as bucket views",
    routes=(Edits("", (Keywords(DDP, {"gradient_as_bucket_view": True}),)),),
    obstacles=(NO_DDP,),
    wanted=lambda job: job.facts.ranks > 1,
)
