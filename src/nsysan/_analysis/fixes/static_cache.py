"""With a cache of one size, transformers compiles each token's step, and replays it as a graph."""

from nsysan._analysis.fixes.fix import NO_GPU, Fix
from nsysan._analysis.fixes.routes import Edits, Through

_OWN = "past_key_values", "cache", "cache_implementation", "use_cache"
FIX = Fix(
    id="static_cache",
    title="Generate with a static cache",
    label="static cache",
    numerics="Rounding changes, and so a token may now and then.",
    routes=(
        Edits(
            "It compiles anew for a prompt that outgrows its cache.",
            (Through("KeptCache", "generate", _OWN),),
        ),
    ),
    obstacles=(NO_GPU,),
    wanted=lambda job: job.facts.generates_by_transformers,
    slow_start=True,
)
