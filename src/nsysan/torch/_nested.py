"""Reach the tensors of a batch, however it is nested."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Rebuild `batch` with each tensor changed. The original is left as it was."""
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, PackedSequence):  # its batch_sizes must stay on the CPU
        data, sizes, *indices = batch
        return PackedSequence(change(data), sizes, *map_tensors(indices, change))
    if isinstance(batch, Mapping):
        return _like(batch, {key: map_tensors(item, change) for key, item in batch.items()})
    if isinstance(batch, (tuple, list)):
        items = [map_tensors(item, change) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def _like(original: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    # A copy keeps attributes, such as a default factory. Other mappings could share
    # their storage with the copy.
    if isinstance(original, (dict, UserDict)):
        clone = copy.copy(original)
        for key, item in items.items():
            clone[key] = item
        return clone
    build: Callable[..., Mapping[Any, Any]] = type(original)
    try:
        return build(items)
    except TypeError:
        return items
