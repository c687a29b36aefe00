"""Run one function over many files in local processes, which may die without taking the rest.

`multiprocessing` would import the caller's script again in each worker, and one dead worker
breaks its whole pool.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from nsysan._base.pool import serve; serve()"


@dataclass(frozen=True)
class Lost:
    """In place of a result."""

    reason: str


def map_locally(
    work: Callable[[_T], _R], items: Sequence[_T], jobs: int, tick: Callable[[], None]
) -> list[_R | Lost]:
    """Results come in order. `work` must not raise, and `tick` is called as each item is done."""
    todo = deque(enumerate(items))
    results: dict[int, _R | Lost] = {}
    workers = [_Worker() for _ in range(jobs)]

    def drive(worker: _Worker) -> None:
        while True:
            try:
                index, item = todo.popleft()
            except IndexError:
                return
            results[index] = worker.call(work, item)
            tick()

    with ThreadPoolExecutor(jobs) as threads:
        try:
            list(threads.map(drive, workers))
        finally:
            todo.clear()
            for worker in workers:
                worker.stop()
    return [results[index] for index in range(len(items))]


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, work: Callable[[_T], _R], item: _T) -> _R | Lost:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump((work, item), process.stdin)
            process.stdin.flush()
            result: _R = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            return Lost("its worker process died, perhaps out of memory. Try fewer --jobs")
        return result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin and process.stdout:
            process.terminate()
            with suppress(OSError):
                process.stdin.close()
            process.wait()
            process.stdout.close()


class _NoTerminal(io.TextIOWrapper):
    """Workers share the coordinator's terminal, and only it may draw progress there."""

    def isatty(self) -> bool:
        return False


def serve() -> None:
    """A worker's life. It ends with its input, so it does not outlive the coordinator."""
    # Leave by an exception, so that a half-made export is removed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever else prints must not get among the answers
    sys.stderr = _NoTerminal(os.fdopen(os.dup(2), "wb"), errors="replace", line_buffering=True)
    with suppress(EOFError, BrokenPipeError):
        while True:
            task: tuple[Callable[[Any], Any], Any] = pickle.load(sys.stdin.buffer)
            pickle.dump(task[0](task[1]), answers)
            answers.flush()
