"""Each bucket of gradients is a collective of its own, with a fixed cost."""

from nsysan._analysis.fixes.bucket_views import DDP
from nsysan._analysis.fixes.fix import NO_DDP, Fix
from nsysan._analysis.fixes.routes import Edits, Keywords

_LARGER = Keywords(DDP, {"bucket_cap_mb": 100}, unless_given=("bucket_cap_mb",))
FIX = Fix(
    id="larger_buckets",
    title="Reduce the gradients in larger buckets",
    label="buckets of 100 MB",
    routes=(Edits("Fewer of them overlap the backward pass, so measure it.", (_LARGER,)),),
    obstacles=(NO_DDP,),
    wanted=lambda job: job.facts.ranks > 1,
)
