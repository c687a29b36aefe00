"""Gradient checkpointing runs each forward pass twice, to save memory that may be to spare."""

from nsysan._analysis.fixes.fix import Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Option, Remove
from nsysan._model.events import Notice

_CALLS = Remove("gradient_checkpointing_enable"), Remove("set_grad_checkpointing")
FIX = Fix(
    id="no_checkpointing",
    title="Turn gradient checkpointing off",
    label="no checkpointing",
    routes=(
        Option(("transformers",), {"gradient_checkpointing": False}, only_if_given=True),
        Edits("Remove the call that turns it on.", _CALLS),
    ),
    obstacles=(Obstacle(lambda facts: not facts.recomputes, "No forward pass is repeated."),),
    wanted=lambda job: job.facts.recomputes,
    takes_memory=True,
    fails_with="memory",
    changes_graphs=True,
    warning=lambda _: Notice(
        "more_memory",
        "Without checkpointing the job takes more memory. Turn it on again for a larger model, "
        "batch or sequence.",
    ),
)
