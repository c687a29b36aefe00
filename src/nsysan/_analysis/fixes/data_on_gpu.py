"""Read a small data set once, and make each batch by indexing it on the GPU."""

from nsysan._analysis.fixes.fix import (
    CHANGED,
    NO_GPU,
    READ_ONCE,
    Fix,
    Obstacle,
    refuse_long_reading,
)
from nsysan._analysis.fixes.routes import Edits, Wrap
from nsysan._analysis.fixes.standing import Standing
from nsysan._capture.hook.facts import Facts

_MOST_MEMORY, _MOST_BYTES = 0.1, 4 * 2**30  # The host holds it twice while it is read.


def _is_large(facts: Facts) -> bool:
    most = min(_MOST_MEMORY * facts.memory_bytes, _MOST_BYTES)
    return not facts.loader or facts.loader.epoch_bytes > most


def _wanted(job: Standing) -> bool:
    loader = job.facts.loader
    if not (loader and loader.samples and loader.batch_size and (job.waits or job.has_few_kernels)):
        return False
    refuse_long_reading(job)
    return True


FIX = Fix(
    id="data_on_gpu",
    title="Keep the data set on the GPU",
    label="the data set on the GPU",
    routes=(Edits("", (Wrap("on_device", takes_unused=True),), only=("pytorch", "own_loop")),),
    obstacles=(
        NO_GPU,
        CHANGED,
        Obstacle(
            lambda f: not (f.loader and f.loader.stacks) or f.loader.iterable,
            "Its batches are not plain stacks of indexed samples.",
        ),
        Obstacle(
            lambda f: f.loader and (f.loader.random or f.loader.holds or "changes_data" in f.uses),
            "Its samples may differ from one reading to the next.",
        ),
        Obstacle(_is_large, "The data set would take over 4 GiB, or a tenth of the GPU's memory."),
        Obstacle(lambda facts: "accelerate" in facts.uses, "accelerate has a loader of its own."),
        READ_ONCE,
    ),
    wanted=_wanted,
    relieves="loader",
    replaces=(
        "loader_workers",
        "persistent_workers",
        "decoded_images",
        "pinned_async_copy",
        "copy_stream",
    ),
)
