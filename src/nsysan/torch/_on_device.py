"""Keep a small data set on the GPU."""

from __future__ import annotations

import time
import zlib
from array import array
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, default_collate

from nsysan.torch._nested import map_tensors

_PROBED = 8  # samples, before each epoch
_AHEAD = 8  # batches, which are gathered at once
_DEPTH, _MOST_BYTES = 4, 1 << 25  # of an array, beyond which only some of its rows are summed
_HANDOVER_S = 0.001  # of a batch, from a worker to the GPU
_HELD: WeakKeyDictionary[DataLoader[Any], Any] = WeakKeyDictionary()


def on_device(loader: DataLoader[Any], device: Any = None) -> DataLoader[Any]:
    """The batches of `loader`, in its own order, from a copy of its data set on `device`.

    That is the current GPU, if none is given and one is in use. Each call looks at the data set's
    attributes and reads a few samples again. If either have changed, it reads all again. Where that
    would not pay or not help, as under random augmentation, it gives `loader` itself from then on.
    """
    if loader.collate_fn is not default_collate:
        return loader
    if device is None and not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return loader
    if loader not in _HELD:
        _HELD[loader] = DataLoader(
            stack := _Stack("cuda" if device is None else device),
            batch_sampler=_Batches(loader.batch_sampler, stack),
            collate_fn=lambda batch: batch,
            generator=loader.generator,
        )
    if _HELD[loader] is not None and not _HELD[loader].dataset.follow(loader):
        _HELD[loader] = None
    held: DataLoader[Any] | None = _HELD[loader]
    return loader if held is None else held


class _Batches:
    """Stands in for a batch sampler, and gives the batches themselves."""

    def __init__(self, batches: Any, stack: _Stack) -> None:
        self._batches, self._stack = batches, stack
        self.batch_size = getattr(batches, "batch_size", None)
        # A sampler of the program's own may choose by how the training goes.
        home = type(batches.sampler).__module__ if type(batches) is BatchSampler else ""
        self._ahead = _AHEAD if home.startswith("torch.") else 1

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._batches)
        while some := [*islice(batches, self._ahead)]:
            yield from self._stack.gather(some)


class _Stack(Dataset[Any]):
    def __init__(self, device: Any) -> None:
        self._device, self._length, self._reading_s = device, -1, 0.0
        self._whole: Any = None
        self._state: object = None

    def follow(self, loader: DataLoader[Any]) -> bool:
        """Whether it holds the loader's data set as that is now, after reading it if need be."""
        dataset: Any = loader.dataset
        if self._equals(dataset):
            return True
        if self._whole is not None:
            handovers_s = _HANDOVER_S * self._length / (loader.batch_size or self._length)
            if self._reading_s * (1 - 1 / max(loader.num_workers, 1)) > handovers_s:
                return False  # Its workers are quicker.
            first = default_collate([dataset[0]])
            if len(dataset) > self._length or _shapes(first) != _shapes(self._whole):
                return False  # It might not fit.
        self._length, self._whole, began = len(dataset), None, time.perf_counter()
        whole = default_collate([dataset[index] for index in range(self._length)])
        self._whole = map_tensors(whole, lambda tensor: tensor.to(self._device))
        self._state, self._reading_s = _state(dataset), time.perf_counter() - began
        return self._equals(dataset)

    def __len__(self) -> int:
        return self._length

    def __getitems__(self, batch: Any) -> Any:
        return batch

    def gather(self, batches: list[list[int]]) -> Iterator[Any]:
        # Much quicker than torch.tensor() of a list.
        rows = torch.frombuffer(array("q", chain(*batches)), dtype=torch.long)
        rows, sizes = rows.to(self._device, non_blocking=True), [*map(len, batches)]
        # Unlike split()'s, one of these may be changed in place while autograd holds another.
        cut = cache(lambda tensor: iter(tensor[rows].unsafe_split_with_sizes(sizes)))
        for _ in batches:
            yield map_tensors(self._whole, lambda tensor: next(cut(tensor)))

    def _equals(self, dataset: Any) -> bool:
        if len(dataset) != self._length or _state(dataset) != self._state:
            return False
        some = list(range(0, self._length, self._length // _PROBED + 1))
        held, now = next(self.gather([some])), default_collate([dataset[index] for index in some])
        try:
            torch.testing.assert_close(held, now, rtol=0, atol=0, check_device=False)
        except (AssertionError, TypeError):  # the second for what is no tensor, such as a name
            return False
        return True


def _shapes(batch: Any) -> Any:
    return map_tensors(batch, lambda tensor: tensor.shape[1:])  # type: ignore[arg-type, return-value]


def _state(value: Any, depth: int = _DEPTH) -> object:
    """Enough to notice one new label."""
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), value._version
    if type(value).__name__ == "ndarray" and value.ndim:
        return zlib.crc32(value[:: value.nbytes // _MOST_BYTES + 1].tobytes())
    parts = value if isinstance(value, (dict, list, tuple)) else getattr(value, "__dict__", {})
    items = list(parts if isinstance(parts, (list, tuple)) else parts.values()) if depth else []
    if not items:
        return value if isinstance(value, (int, float, str)) else id(value)
    return [*map(id, items)] if len(items) > 100 else [_state(each, depth - 1) for each in items]
