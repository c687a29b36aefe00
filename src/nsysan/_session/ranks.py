"""A distributed job, from its files. Each is analysed apart, and only summaries come back."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from nsysan._analysis.ranks.job import compare_ranks
from nsysan._analysis.ranks.summary import RankSummary, summarise_ranks
from nsysan._base.errors import NsysanError
from nsysan._base.memory import available
from nsysan._base.pool import Lost, map_locally
from nsysan._base.progress import advance, expect, stage
from nsysan._formats.folders import rank_files
from nsysan._formats.format import Ending
from nsysan._formats.registry import ending_of
from nsysan._model.options import Options
from nsysan._results.ranks import Ranks, Unreadable
from nsysan._session.session import Session

_WORKER_BYTES = 200 * 2**20


def ranks_in_files(
    paths: Sequence[Path], options: Options, jobs: int | None, scheduler: str | None = None
) -> Ranks:
    if jobs is not None and jobs < 1:
        raise NsysanError(f"--jobs counts processes, so it cannot be {jobs}.")
    if jobs is not None and scheduler is not None:
        raise NsysanError("--jobs is for local processes. With --scheduler, leave it out.")
    files, notices = rank_files(paths)
    work = partial(_summarise_file, options=options)
    with stage("Analysing the ranks"):
        expect(len(files))
        outcomes = _run(work, list(files.values()), jobs, scheduler, lambda: advance(1))
    sources, unreadable = [], []
    for (label, path), outcome in zip(files.items(), outcomes, strict=True):
        if isinstance(outcome, Lost):
            outcome = f"{path} was not analysed: {outcome.reason}."
        if isinstance(outcome, str):
            unreadable.append(Unreadable(path.name, outcome))
        elif outcome:
            sources.append((label, outcome))
    if not sources:
        raise NsysanError(_nothing_read(unreadable, options, scheduler))
    return compare_ranks(sources, unreadable, notices)


def _summarise_file(path: Path, options: Options) -> list[RankSummary] | str:
    """Runs in a worker. Whatever goes wrong with one file is told, and the rest go on."""
    try:
        return summarise_ranks(Session(path, options).events, options, path.name)
    except NsysanError as error:
        return str(error) if path.name in str(error) else f"{path}: {error}"
    except MemoryError:
        return f"{path} does not fit in memory. Try fewer --jobs, or --window START:END."
    except Exception as error:
        return f"{path} could not be analysed: {error!r}. `nsysan diagnose` on it shows more."


def _run(
    work: Callable[[Path], list[RankSummary] | str],
    files: list[Path],
    jobs: int | None,
    scheduler: str | None,
    tick: Callable[[], None],
) -> list[list[RankSummary] | str | Lost]:
    if scheduler is not None:
        from nsysan._base.cluster import map_on_cluster

        return map_on_cluster(work, files, scheduler, tick)
    if (jobs := min(jobs or _affordable_jobs(files), len(files))) > 1:
        return map_locally(work, files, jobs, tick)
    outcomes: list[list[RankSummary] | str | Lost] = []
    for file in files:
        outcomes.append(work(file))
        tick()
    return outcomes


def _affordable_jobs(files: list[Path]) -> int:
    """One a core, unless the largest file would then exhaust the memory."""
    need = 0
    for file in files:
        with suppress(OSError, ValueError):
            need = max(need, file.stat().st_size * (ending_of(file.name) or Ending("")).growth)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, available() // (need + _WORKER_BYTES)))


def _nothing_read(unreadable: list[Unreadable], options: Options, scheduler: str | None) -> str:
    if not unreadable:
        return f"No rank runs on GPU {options.gpu}. Leave out --gpu."
    message = unreadable[0].error
    if len(unreadable) > 1:
        message = f"None of the {len(unreadable):,} files could be read. The first: {message}"
    if scheduler is not None:
        message += " Dask's workers must see the files at the same paths."
    return message
