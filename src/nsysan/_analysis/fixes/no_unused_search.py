"""To find unused parameters, DistributedDataParallel walks the graph, and waits, in each step."""

from nsysan._analysis.fixes.bucket_views import DDP
from nsysan._analysis.fixes.fix import NO_DDP, Fix
from nsysan._analysis.fixes.routes import Edits, Keywords

FIX = Fix(
    id="no_unused_search",
    title="Stop the search for unused parameters",
    label="no search for unused parameters",
    numerics="No result changes, but the job would crash in a step that leaves a parameter out.",
    routes=(Edits("", (Keywords(DDP, {}, if_given={"find_unused_parameters": False}),)),),
    obstacles=(NO_DDP,),
    wanted=lambda job: job.facts.ranks > 1,
)
