"""The two ways to record the same loop."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import nvtx
import torch
from torch.profiler import ProfilerAction, ProfilerActivity

COLORS = {"Batch": "blue", "get batch": "red", "copy batch": "yellow", "Compute": "green"}


class Nsys:
    """NVTX ranges and a capture range. Both do nothing unless nsys is watching."""

    def __init__(self, cuda: bool) -> None:
        self._cuda = cuda

    def mark(self, name: str) -> AbstractContextManager[object]:
        return nvtx.annotate(name, color=COLORS[name.rstrip(" 0123456789")])

    @contextmanager
    def capture(self) -> Iterator[None]:
        if self._cuda:
            torch.cuda.profiler.start()
        yield
        if self._cuda:
            torch.cuda.profiler.stop()

    def next_step(self) -> None:
        """The `Batch N` ranges already tell the steps apart."""


class PyTorch:
    """PyTorch Profiler, with `record_function` ranges."""

    def __init__(self, cuda: bool, output: str) -> None:
        self._output = output
        self._profile = torch.profiler.profile(
            activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if cuda else [])],
            schedule=lambda _: ProfilerAction.RECORD,  # without one, no ProfilerStep ranges
        )

    def mark(self, name: str) -> AbstractContextManager[object]:
        return torch.profiler.record_function(name)

    @contextmanager
    def capture(self) -> Iterator[None]:
        with self._profile:
            yield
        self._profile.export_chrome_trace(self._output)
        print(f"trace: {self._output}")

    def next_step(self) -> None:
        self._profile.step()
