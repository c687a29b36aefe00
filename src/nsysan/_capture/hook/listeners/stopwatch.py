"""Choose the steps to time, and time them on the GPU's clock without ever waiting for it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from ..loaders import Tracked
from ..messages import Order, Report
from ..runtime import Hook
from ..steps import StepListener
from .feeding import Feeding

_TICK_S = 0.05  # A CUDA event costs about 10 µs, so short steps share one.
_FIRST_STEPS, _FEW_STEPS = 2, 5
_SHORT_EPOCH_S = 4
_SPARED = 0.75  # of the time to be timed, at most
_DRY = 0.1  # of the time, spent on fetching
_MOST_COMPILES = 3  # after the warm-up; with more, to compile is part of the job's speed


class _Tick(NamedTuple):
    step: int
    host: float
    fetch_seconds: float
    event: Any
    validated: bool  # since the tick before
    graphs: int  # that torch.compile has made


class Stopwatch(StepListener):
    """Listens to the step counter, in place of the capture. A step lasts until the next begins.

    warm-up | timed                        an epoch that ends soon is timed whole instead,
    warm-up | ... | 2nd epoch, timed |     since its start and its end have costs of their own
    """

    def __init__(
        self,
        hook: Hook,
        order: Order,
        feeding: Feeding,
        started: Callable[[], None],
        finish: Callable[..., None],
    ) -> None:
        self._hook, self._order, self._feeding = hook, order, feeding
        self._started, self._finish = started, finish
        hook.on_epoch.append(self._begin_epoch)
        self.restart()

    def restart(self) -> None:
        self._ticks: list[_Tick] = []
        self._start: _Tick | None = None
        self._epochs, self._whole, self._due = 1, False, 0
        self._validation_s, self._validating, self._validated = 0.0, False, False
        self.step, self._compiles = -1, 0

    @property
    def timing(self) -> bool:
        return self._start is not None

    def evaluate(self, *_: object) -> None:
        if self._ticks and not (self._validating or self._validated):
            # A step that began at a fetch is over by now, though the next has not begun.
            over = self._hook.steps.source == "dataloader"
            self._tick(perf_counter(), validated=False, ahead=over)
        self._validating, self._due = True, 0

    def _begin_epoch(self, loader: Tracked, _: object) -> None:
        """The start of the workers is timed, though the validation before it is not."""
        if self._feeding.of[loader] is self._feeding.training:
            self._due = 0
            if self._validating and not self._validated and self._ticks:
                self._validating = False
                self._tick(perf_counter(), validated=True)

    def begin(self, n: int, source: str) -> None:
        if n == 0:
            self._started()
        self.step, start, now = n, self._start, perf_counter()
        feed = self._feeding.training
        epochs = feed.loader.epochs if feed else 1
        turned, self._epochs = epochs > self._epochs and n > 1, epochs
        # A call of eval() in every step is part of the training.
        validated = self._validating and not self._validated
        self._validated, self._validating = self._validating, False
        if start is None or (turned and not self._whole):
            self._tick(now, validated=validated)
            if n >= max(self._order.warmup, self._loader_steps()[0]):
                self._start, self._whole, self._validation_s = self._ticks[-1], turned, 0.0
        elif turned or validated or n >= self._due:
            self._tick(now, validated=validated)
            steps, seconds = n - start.step, now - start.host - self._validation_s
            queue, burst, _ = self._loader_steps()
            if self._ticks[-1].graphs > start.graphs and self._compiles < _MOST_COMPILES:
                self._start, self._validation_s, steps = self._ticks[-1], 0.0, 0
                self._compiles, self._whole = self._compiles + 1, turned
            elif self._is_enough(steps, seconds, turned):
                # Where the queue ran dry, the workers had yet to find their rhythm.
                waited = self._ticks[-1].fetch_seconds - start.fetch_seconds > _DRY * seconds
                if waited and not self._whole and max(start.step, steps) < 2 * queue:
                    self._start, self._validation_s, steps = self._ticks[-1], 0.0, 0
                else:
                    self._finish()
            gap = 1 + int(_TICK_S * steps / max(seconds, _TICK_S))
            self._due = 0 if validated else n + gap + -(steps + gap) % burst

    def exit(self, complete: int, *, cut: bool) -> None:
        if self.step >= 0:
            self._finish(ended=True)

    def read(self, report: Report) -> None:
        last = self._ticks[-1]
        first = (self._start or last).step
        if report.ended:  # Time at least the later two thirds of what there is.
            first = min(first, max(_FIRST_STEPS, last.step // 3))
        ticks = [tick for tick in self._ticks if tick.step >= first]
        if last.event is not None:
            last.event.synchronize()
        for one, next_ in zip(self._ticks, self._ticks[1:]):  # noqa: B905
            on_gpu = one.event is not None and next_.event is not None
            seconds = one.event.elapsed_time(next_.event) / 1e3 if on_gpu else next_.host - one.host
            if next_.validated:
                report.pauses.append((next_.step, seconds))
            elif one.step >= first:
                report.steps += next_.step - one.step
                report.fetch_seconds += next_.fetch_seconds - one.fetch_seconds
                report.seconds += seconds
        report.skipped, report.start_up_s = first, (ticks or [last])[0].host
        report.short = report.ended and report.steps < max(self._loader_steps()[0], _FEW_STEPS)
        # A queue that filled during the slow first steps can hide slow workers for a long time.
        warm = next((tick for tick in self._ticks if tick.step >= _FIRST_STEPS), last).host
        if supply := self._feeding.supply(since=warm):
            report.supply = supply / self._batches_per_step()
            owed = max(report.steps / report.supply - report.seconds, 0.0)
            report.seconds += owed
            report.fetch_seconds += owed

    def _is_enough(self, steps: int, seconds: float, turned: bool) -> bool:
        if self._order.pauses:
            seen = sum(tick.validated for tick in self._ticks)
            return seen >= self._order.pauses or seconds >= self._order.seconds
        # Fast steps may have long validation between them, which would make the run long.
        least = self._order.seconds - min(self._validation_s / 2, _SPARED * self._order.seconds)
        if steps < self._order.steps or seconds < least:
            return False
        queue, burst, epoch = self._loader_steps()
        ends_soon = epoch and epoch * seconds / steps < _SHORT_EPOCH_S
        if (self._whole or ends_soon) and seconds < self._order.seconds + 2 * _SHORT_EPOCH_S:
            return turned or self._order.finds_lines
        return steps >= queue and steps % burst == 0

    def _loader_steps(self) -> tuple[int, int, int]:
        """How many steps the workers' queue lasts, a batch from each of them, and their life."""
        feed = self._feeding.training
        if feed is None or not feed.loader.num_workers or self._order.finds_lines:
            return 0, 1, 0
        loader, each = feed.loader, self._batches_per_step()
        queue = min(loader.num_workers * loader.prefetch_factor, loader.length or math.inf)
        burst = loader.num_workers // math.gcd(loader.num_workers, each)
        epoch = 0 if loader.persistent_workers else (loader.length or 0) // each
        return math.ceil(queue / each), burst, epoch

    def _batches_per_step(self) -> int:
        feed = self._feeding.training
        return max(round(feed.fetched / max(self.step + 1, 1)), 1) if feed else 1

    def _tick(self, now: float, *, validated: bool, ahead: bool = False) -> None:
        if validated and self._ticks:
            self._validation_s += now - self._ticks[-1].host
        cuda, event = self._hook.torch.cuda, None
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            event = cuda.Event(enable_timing=True)
            event.record()
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        step, graphs = self.step + ahead, counters.get("stats", {}).get("unique_graphs", 0)
        self._ticks.append(_Tick(step, now, self._hook.fetch_seconds, event, validated, graphs))
