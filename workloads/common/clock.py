"""How long the profiled steps take."""

import time

import torch


class HostClock:
    def start(self) -> None:
        self._start = time.perf_counter()

    def tick(self) -> None:
        self._end = time.perf_counter()

    def seconds(self) -> float:
        return self._end - self._start


class GpuClock:
    """After a synchronize, the host can wait 40 ms for the GIL before it reads its own clock."""

    def __init__(self) -> None:
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)

    def start(self) -> None:
        self._start.record()

    def tick(self) -> None:
        """Call this on the stream that computes."""
        self._end.record()

    def seconds(self) -> float:
        return self._start.elapsed_time(self._end) / 1e3
