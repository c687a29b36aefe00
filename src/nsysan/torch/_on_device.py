"""Keep a small data set on the GPU."""

from __future__ import annotations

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
_HELD: WeakKeyDictionary[DataLoader[Any], Any] = WeakKeyDictionary()


def on_device(loader: DataLoader[Any], device: Any = "cuda") -> DataLoader[Any]:
    """The batches of `loader`, in its own order, from a copy of its data set on `device`.

    The data set is read once. Each call looks at its attributes and reads a few samples again: if
    either have changed, as under random augmentation, this gives `loader` itself from then on.
    """
    if loader not in _HELD and loader.collate_fn is default_collate:
        _HELD[loader] = DataLoader(
            stack := _Stack(loader.dataset, device),
            batch_sampler=_Batches(loader.batch_sampler, stack),
            collate_fn=lambda batch: batch,
            generator=loader.generator,
        )
    held: DataLoader[Any] | None = _HELD.get(loader)
    if held is not None and _HELD[loader].dataset.equals(loader.dataset):
        return held
    _HELD[loader] = None
    return loader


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
    def __init__(self, dataset: Any, device: Any) -> None:
        self._length, self._device = len(dataset), device
        whole = default_collate([dataset[index] for index in range(self._length)])
        self._whole = map_tensors(whole, lambda tensor: tensor.to(device))
        self._state = _state(dataset)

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

    def equals(self, dataset: Any) -> bool:
        if len(dataset) != self._length or _state(dataset) != self._state:
            return False
        some = list(range(0, self._length, self._length // _PROBED + 1))
        held, now = next(self.gather([some])), default_collate([dataset[index] for index in some])
        try:
            torch.testing.assert_close(held, now, rtol=0, atol=0, check_device=False)
        except (AssertionError, TypeError):  # the second for what is no tensor, such as a name
            return False
        return True


def _state(value: Any, depth: int = _DEPTH) -> object:
    """Enough to notice one new label."""
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), value._version
    if type(value).__name__ == "ndarray" and value.ndim:
        return zlib.crc32(value[:: value.nbytes // _MOST_BYTES + 1].tobytes())
    parts = value if isinstance(value, (dict, list, tuple)) else getattr(value, "__dict__", None)
    if not (parts and depth):
        return value if isinstance(value, (int, float, str)) else id(value)
    items = list(parts.values() if isinstance(parts, dict) else parts)
    return [*map(id, items)] if len(items) > 100 else [_state(each, depth - 1) for each in items]
