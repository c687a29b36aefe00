"""Run one function over many files in local processes, which may die without taking the rest."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import resource_tracker
from queue import SimpleQueue
from typing import Any, TypeVar

from nsysan._base import progress

_T = TypeVar("_T")
_R = TypeVar("_R")
_IDLE_S = 10  # then a worker leaves, so that none outlives a coordinator that was killed
_FEEDER_S = 2  # One may be stuck, writing to a dead worker.


@dataclass(frozen=True)
class Lost:
    """In place of a result."""

    reason: str


def map_locally(
    work: Callable[[_T], _R], items: Sequence[_T], jobs: int, tick: Callable[[], None]
) -> list[_R | Lost]:
    """Results come in order. `work` must not raise, and `tick` is called as each item is done."""
    import loky  # unlike multiprocessing, it does not run the caller's script again

    # A pool for each process, since a death breaks its whole pool.
    idle: SimpleQueue[Any] = SimpleQueue()
    pools, other_feeders = [], _feeders()

    def add_pool() -> Any:
        pools.append(loky.ProcessPoolExecutor(1, initializer=_settle_in, timeout=_IDLE_S))
        return pools[-1]

    def run(item: _T) -> _R | Lost:
        pool = idle.get()
        try:
            result: _R = pool.submit(_interruptibly, work, item).result()
        except (loky.BrokenProcessPool, SystemExit):
            pool = add_pool()
            return Lost("its worker process died, perhaps out of memory. Try fewer --jobs")
        finally:
            idle.put(pool)
            tick()
        return result

    for _ in range(jobs):
        idle.put(add_pool())
    with ThreadPoolExecutor(jobs, initializer=_hold_interrupts) as threads:
        try:
            return list(threads.map(run, items))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown(kill_workers=True)
            for feeder in _feeders() - other_feeders:
                feeder.join(_FEEDER_S)


def _feeders() -> set[threading.Thread]:
    """loky does not join them, and warns of a leak if the exit cuts one off as it frees a lock."""
    return {each for each in threading.enumerate() if each.name == "QueueFeederThread"}


def _hold_interrupts() -> None:
    """Workers inherit the mask, so that Ctrl-C cannot reach one that is still starting."""
    if sys.platform != "win32":
        resource_tracker.ensure_running()  # first, as its start lifts the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _settle_in() -> None:
    os.dup2(2, 1)  # stdout may be the result's
    progress.SHOWN.clear()


def _interruptibly(work: Callable[[_T], _R], item: _T) -> _R:
    """Not in the initializer, whose exceptions loky prints."""
    for number in (signal.SIGINT, signal.SIGTERM):  # an exception removes a half-made export
        signal.signal(number, lambda *_: sys.exit(1))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    return work(item)
