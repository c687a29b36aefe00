"""Choose the steps to time, and time them on the GPU's clock without ever waiting for it."""

from __future__ import annotations

import math
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from .messages import Report

if TYPE_CHECKING:
    from .trial import Trial

_TICK_S = 0.005  # A CUDA event costs about 10 µs, so short steps share one.
_QUEUES = 2  # how many times over the timed steps use up the loader's queue
_FIRST_STEPS = 2


class _Tick(NamedTuple):
    step: int
    host: float
    fetch_seconds: float
    event: Any


class Stopwatch:
    """Listens to the step counter, in place of the capture."""

    marking = False

    def __init__(self, trial: Trial) -> None:
        self._trial, self._order = trial, trial.order
        self._ticks: list[_Tick] = []
        self._start: _Tick | None = None
        self._short = False
        self.step = -1

    @property
    def timing(self) -> bool:
        return self._start is not None

    def restart(self) -> None:
        self._ticks, self._start, self.step = [], None, -1

    def begin(self, n: int, source: str) -> None:
        self.step, start, now = n, self._start, perf_counter()
        if n == 0:
            self._trial.begin()
        if start is None:
            self._tick(n, now)
            if n >= max(self._order.warmup, self._loader_steps()[0]):
                self._start = self._ticks[-1]
        elif self._is_enough(n - start.step, now - start.host):
            self._tick(n, now)
            self._trial.finish()
        elif now - self._ticks[-1].host > _TICK_S:
            self._tick(n, now)

    def exit(self, complete: int, *, cut: bool) -> None:
        if self.step >= 0:
            self._short = True
            self._trial.finish(wait=False)

    def end(self, n: int) -> None:
        """A step lasts until the next begins, so that the time between epochs counts."""

    def is_last(self, n: int) -> bool:
        return False

    def accepts_own_ranges(self, n: int) -> bool:
        return False

    def read(self, report: Report) -> None:
        start, last = self._start, self._ticks[-1]
        if self._short:  # Time the later two thirds of what there is.
            first = min(start.step if start else last.step, max(_FIRST_STEPS, last.step // 3))
            start = next(tick for tick in self._ticks if tick.step >= first)
        assert start is not None
        report.steps, report.short = last.step - start.step, self._short
        report.seconds = last.host - start.host
        report.fetch_seconds = last.fetch_seconds - start.fetch_seconds
        if start.event is not None and last.event is not None:
            last.event.synchronize()
            report.seconds = start.event.elapsed_time(last.event) / 1e3

    def _is_enough(self, steps: int, seconds: float) -> bool:
        if steps < self._order.steps or seconds < self._order.seconds:
            return False
        queue, cycle = self._loader_steps()
        return steps >= _QUEUES * queue and steps % cycle == 0

    def _loader_steps(self) -> tuple[int, int]:
        """How many steps the loader's queue lasts, and after how many its rhythm repeats."""
        feed = self._trial.feeding.training()
        if feed is None or self._order.surveyed:
            return 0, 1
        each = max(round(feed.fetched / max(self.step, 1)), 1)  # gradient accumulation
        if self._order.epoch:
            return 0, math.ceil(self._order.epoch / each)
        # Workers that fall behind hand over their batches in bursts, one from each.
        workers = feed.loader.workers
        burst = workers // math.gcd(workers, each) if workers else 1
        return math.ceil(workers * feed.loader.prefetch / each), burst

    def _tick(self, n: int, now: float) -> None:
        cuda, event = self._trial.torch.cuda, None
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            event = cuda.Event(enable_timing=True)
            event.record()
        self._ticks.append(_Tick(n, now, self._trial.feeding.seconds, event))
