"""Do not start a loader's workers anew for each epoch."""

from nsysan._analysis.fixes import loader_workers
from nsysan._analysis.fixes.fix import Fix, Obstacle
from nsysan._analysis.fixes.routes import Callee, Edits, Flag, Keywords, Option
from nsysan._model.events import Notice

KEEP = Keywords(Callee.LOADER, {"persistent_workers": True})
FIX = Fix(
    id="persistent_workers",
    title="Keep the workers from one epoch to the next",
    label="persistent workers",
    routes=(
        Flag(("--persistent-workers",)),
        Option(("transformers",), {"dataloader_persistent_workers": True}),
        Edits("", (KEEP,)),
    ),
    seen=("input_pipeline",),
    obstacles=(
        Obstacle(
            lambda facts: facts.loader and (facts.loader.changes or facts.loader.iterable),
            "The data set may change between epochs, which lasting workers would miss.",
        ),
    ),
    wanted=lambda job: job.waits and job.restarts_workers,
    relieves="loader",
    warning=lambda _: Notice(
        "shuffle_order",
        "With persistent workers, one seed shuffles later epochs into another order than before.",
    ),
    edit=loader_workers.FIX.edit,
    order=10,
    moot=loader_workers.FIX.moot,
    adds_workers=True,
)
