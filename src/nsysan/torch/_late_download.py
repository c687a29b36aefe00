"""Bring results to the host without waiting for them."""

from typing import Any

import torch

from nsysan.torch._nested import map_tensors


class LateDownload:
    """Each call starts the copy of a result to the host, and returns a list of the one before.

    The first call returns an empty list, and `flush()` the last result. A result is a tensor, or
    tensors in tuples, lists and mappings. It arrives detached, in pinned memory that is its own:
    `clone()` what you keep for long, as pinned memory is scarce.
    """

    def __init__(self) -> None:
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        self._pending: list[tuple[Any, list[torch.cuda.Event]]] = []

    def __call__(self, result: Any) -> list[Any]:
        done: list[torch.cuda.Event] = []
        started = map_tensors(result, lambda tensor: self._start(tensor, done)), done
        arrived = self.flush()
        self._pending = [started]
        return arrived

    def flush(self) -> list[Any]:
        pending, self._pending = self._pending, []
        for _, events in pending:
            for event in events:
                event.synchronize()
        return [result for result, _ in pending]

    def _start(self, tensor: torch.Tensor, done: list[torch.cuda.Event]) -> torch.Tensor:
        source = tensor.detach().clone()  # the next step may write over the original
        if not source.is_cuda:
            return source
        if source.device not in self._streams:
            self._streams[source.device] = torch.cuda.Stream(source.device)  # type: ignore[no-untyped-call]
        side = self._streams[source.device]
        side.wait_stream(torch.cuda.current_stream(source.device))
        with torch.cuda.stream(side):
            target = source.to("cpu", non_blocking=True)  # which PyTorch pins
        source.record_stream(side)
        done.append(side.record_event())
        return target
