"""Decode and resize each image once, and leave the workers only the random transforms."""

from nsysan._analysis.fixes.fix import ONE_RANK, READ_ONCE, Fix, Obstacle, refuse_long_reading
from nsysan._analysis.fixes.routes import Edits, Wrap
from nsysan._analysis.fixes.standing import Standing

_MOST_BYTES = 12 * 2**30  # as float32; the helper keeps a third of that for each pixel


def _wanted(job: Standing) -> bool:
    # It costs memory and time at each start, so it is tried after the workers.
    can_grow = job.has_spare_cores and "loader_workers" in {*job.pending, *job.kept}
    is_folder = job.facts.loader and job.facts.loader.image_folder
    if can_grow or not (job.waits and is_folder):
        return False
    refuse_long_reading(job, job.most_workers)
    return True


FIX = Fix(
    id="decoded_images",
    title="Decode each image once",
    label="images decoded once",
    routes=(Edits("", (Wrap("decoded", of="dataset"),)),),
    obstacles=(
        Obstacle(
            lambda facts: not (facts.loader and facts.loader.image_folder),
            "Its data set is no ImageFolder.",
        ),
        Obstacle(
            lambda facts: facts.loader and facts.loader.epoch_bytes > _MOST_BYTES,
            "Its images would take over 4 GiB.",
        ),
        READ_ONCE,
        ONE_RANK,
    ),
    wanted=_wanted,
    relieves="loader",
    alone=True,
    loads_first=True,
)
