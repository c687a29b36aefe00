"""What a run shows of its loader, and how many workers it calls for."""

import math

from nsysan._tune.inside.messages import Report

_STARVED, _HUNGRIER = 0.05, 0.15  # of the time, spent on fetching
_BUSY, _SATURATED = 0.6, 0.95  # of the speed that the workers can keep up
_SPARE = 1.5  # a worker is slower than the loop was, and one that only just keeps up stalls it


def is_starved(run: Report, *, profiled: bool = False) -> bool:
    """To take a batch that lies ready also takes time, which more workers would not save.

    `profiled`: a profile asks for workers. It sees all their time, and `supply` only the fetch.
    """
    idle_workers = run.supply and run.rate < _BUSY * run.supply and not restarts(run)
    return run.loader is not None and run.waiting >= _STARVED and (profiled or not idle_workers)


def is_saturated(run: Report, most_workers: int) -> bool:
    no_more = run.loader and run.loader.workers >= most_workers
    return bool(no_more and run.supply and run.rate >= _SATURATED * run.supply)


def is_hungrier(run: Report, before: Report) -> bool:
    return run.waiting > before.waiting + _HUNGRIER


def restarts(run: Report) -> bool:
    loader = run.loader
    return bool(loader and loader.workers and loader.epochs > 1 and not loader.persistent)


def workers_needed(run: Report, ceiling: float | None) -> int:
    """`ceiling`: the steps/s if only the kernels took time."""
    now = run.loader.workers if run.loader else 0
    # Fed at once, a step would take what is left of it. Later fixes may halve that.
    rest = max((1 - run.waiting) / 2, run.rate / ceiling if ceiling else 0, 0.01)
    return max(math.ceil((now or run.waiting) / rest * _SPARE), math.ceil(now * _SPARE), 1)
