"""How many steps to capture, unless --steps says."""

from __future__ import annotations

import time

_SPAN_S, _LONGEST_S, _MOST_STEPS = 1, 30, 500
# Workers fill their queue while the profiler starts. It hides a slow loader until it runs dry.
_QUEUES = 3


class Length:
    def __init__(self, warmup: int, steps: int, *, exact: bool) -> None:
        self._first, self._least, self._exact = warmup, steps, exact
        self._began = float("inf")
        self._last: int | None = None
        self._by_clock = True
        self._batches = self._queue = 0

    def begin(self, *, has_ranks: bool) -> None:
        """Ranks must end on the same step, and would not agree by their clocks."""
        self._began, self._last, self._batches = time.monotonic(), None, 0
        self._by_clock = not has_ranks

    def fetched(self, queue: int) -> None:
        """`queue`: the batches that this loader's workers hold ready."""
        self._batches += 1
        self._queue = queue

    def is_last(self, n: int) -> bool:
        count = n + 1 - self._first
        if self._last is None and count >= self._least:
            elapsed = time.monotonic() - self._began
            drained = max(self._batches, count) >= _QUEUES * self._queue
            span = _SPAN_S if drained else _LONGEST_S
            enough = elapsed >= span if self._by_clock else drained
            if self._exact or enough or count >= _MOST_STEPS:
                self._last = n
        return n == self._last
