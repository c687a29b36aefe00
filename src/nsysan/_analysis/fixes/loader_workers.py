"""Make batches in other processes, ahead of the loop."""

from nsysan._analysis.causes.loader import WORKER_SLOWDOWN, workers_needed
from nsysan._analysis.fixes.fix import REUSED, Fix, Obstacle, Unfit
from nsysan._analysis.fixes.routes import COUNT, Callee, Edits, Flag, Keywords, Option, Words
from nsysan._analysis.fixes.standing import Standing
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.edits import SHARED_FETCH_NS, Setting, take_ready_batches
from nsysan._base.units import percent
from nsysan._model.events import Notice


def _edit(chain: Chain, setting: Setting) -> bool:
    rows = chain.rows
    if not (rows.host[:, Spent.INPUT] > SHARED_FETCH_NS).any():
        return False
    take_ready_batches(chain, setting)
    if not setting.had_workers and not setting.pins:
        rows.duration[chain.where(RowKind.BATCH) & rows.pageable] *= setting.scenario.shared_copy
        rows.host[:, Spent.RELEASE] *= setting.scenario.shared_release
    return True


def _count(job: Standing) -> int:
    # A profile sees all of the workers' time, and a trial only their fetches.
    if not job.waits or (job.has_idle_workers and FIX.id not in job.named):
        return 0
    if job.workers >= job.most_workers:
        raise Unfit(
            f"The loop waits for batches {percent(job.run.waiting)} of the time, but the cores and "
            f"shared memory limit its workers to {job.most_workers}. "
            "Make each sample cheaper."
        )
    # Fed at once, a step would take what is left of it. Later fixes may halve that.
    kernels = job.kernel_share or 0  # Over 1, they are faster than the profile's.
    rest = max((1 - job.run.waiting) / 2, kernels if kernels <= 1 else 0, 0.01)
    work = job.workers or WORKER_SLOWDOWN[1] * job.run.waiting
    return min(job.most_workers, workers_needed(work, rest, job.workers))


_OTHER_DRAWS = Notice(
    "random_stream",
    "The samples draw random numbers, and each worker has a stream of its own: with one seed, "
    "the augmentations will be others than before. Trials seeded each batch to compare them.",
)
FIX: Fix = Fix(
    id="loader_workers",
    title="Load with more workers",
    label="loader workers",
    routes=(
        Flag(("--workers", "--num-workers", "--dataloader-num-workers", "--n-workers", "--n-cpu")),
        Option(("transformers",), {"dataloader_num_workers": COUNT}),
        Edits("", (Keywords(Callee.LOADER, {"num_workers": COUNT}),)),
        Words("Use `num_parallel_calls` in `map`, and end with `prefetch`.", only=("tensorflow",)),
        Words("Make batches ahead of the loop, in other processes."),
    ),
    seen=("input_pipeline",),
    obstacles=(
        Obstacle(
            lambda facts: facts.loader and facts.loader.iterable,
            "It reads an IterableDataset. Unless that shards itself by get_worker_info(), each "
            "worker repeats all of it; if it does, other workers give another order.",
        ),
        REUSED,
        Obstacle(
            lambda facts: facts.loader and facts.loader.holds,
            "The data set holds {}. Workers would share, repeat or lose it.",
        ),
    ),
    wanted=_count,
    counted=True,
    relieves="loader",
    partners=("persistent_workers", "pinned_async_copy"),
    warning=lambda facts: _OTHER_DRAWS if facts.loader and facts.loader.random else None,
    edit=_edit,
    order=10,
    moot="the loop spends no time on making or awaiting batches",
    adds_workers=True,
)
