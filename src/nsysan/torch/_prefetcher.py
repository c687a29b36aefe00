"""Copy the next batch to the GPU while the current one is computed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from typing import Generic, TypeVar

import torch

from nsysan.torch._lookahead import one_ahead
from nsysan.torch._nested import map_tensors

Batch = TypeVar("Batch")


class CudaPrefetcher(Generic[Batch]):
    """Yields the batches of `loader` on `device`, each copied a step early on a side stream.

        for images, labels in CudaPrefetcher(DataLoader(dataset, 64, pin_memory=True)):
            ...

    Tensors are found inside tuples, named tuples, lists and mappings; anything else is passed
    on as it is. A batch is safe to use on the stream that is current when it is yielded.
    Without pinned memory the copy still blocks the host. On a device other than CUDA there is
    no side stream and no reading ahead.
    """

    def __init__(self, loader: Iterable[Batch], device: torch.device | str | int = "cuda") -> None:
        self._loader = loader
        self._device = torch.device(device)
        self._stream = None
        if self._device.type == "cuda":
            # One stream for all epochs: the allocator caches memory per stream.
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        if not isinstance(self._loader, Sized):
            raise TypeError(f"The loader, a {type(self._loader).__name__}, has no len()")
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        # accelerate's loader tells its Accelerator when it has handed out the last batch.
        if self._stream is None or hasattr(self._loader, "end_of_dataloader"):
            return (map_tensors(batch, lambda t: t.to(self._device)) for batch in self._loader)
        copies = (_Copy(batch, self._stream) for batch in self._loader)
        return (copy.hand_over() for copy in one_ahead(copies))


class _Copy(Generic[Batch]):
    """A batch on its way to the GPU."""

    def __init__(self, batch: Batch, side: torch.cuda.Stream) -> None:
        self._device = side.device
        self._tensors: list[torch.Tensor] = []
        marked = torch.profiler.record_function("copy batch")
        with torch.cuda.nvtx.range("copy batch"), marked, torch.cuda.stream(side):
            self._batch: Batch = map_tensors(batch, self._start)
            self._done = side.record_event()

    def _start(self, tensor: torch.Tensor) -> torch.Tensor:
        self._tensors.append(tensor.to(self._device, non_blocking=True))
        return self._tensors[-1]

    def hand_over(self) -> Batch:
        """Make the batch safe to use on the current stream, without blocking the host."""
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(self._done)
        for tensor in self._tensors:
            # Or a later copy could take this memory while queued kernels have yet to read it.
            tensor.record_stream(consumer)
        return self._batch
