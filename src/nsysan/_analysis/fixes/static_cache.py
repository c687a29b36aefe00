"""With a cache of one size, transformers compiles each token's step, and replays it as a graph."""

from nsysan._analysis.fixes.fix import NO_GPU, Fix
from nsysan._analysis.fixes.routes import Edits, Keywords, Named
from nsysan._capture.hook.facts import Facts

_GENERATE = Named("generate", "generate")
_OWN = "past_key_values", "cache_implementation", "use_cache"
_MARGIN, _MULTIPLE = 1.1, 64


def _room(facts: Facts) -> dict[str, object]:
    """So that longer prompts than those seen need no new compile. It is no limit."""
    blocks = int(_MARGIN * (facts.cache_length or 0)) // _MULTIPLE + 1
    return {"max_cache_len": blocks * _MULTIPLE} if facts.cache_length else {}


_STATIC = Keywords(_GENERATE, {"cache_implementation": "static"}, unless_given=_OWN, measured=_room)
FIX = Fix(
    id="static_cache",
    title="Generate with a static cache",
    label="static cache",
    numerics="Rounding changes, and so a token may now and then.",
    routes=(
        Edits("It compiles anew for each larger prompt, until it has met the largest.", (_STATIC,)),
    ),
    obstacles=(NO_GPU,),
    wanted=lambda job: job.facts.generates,
    slow_start=True,
)
