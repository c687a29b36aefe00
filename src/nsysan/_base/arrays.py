"""Stand-ins for numpy operations that are slow, or costly in memory, on millions of events."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

CHUNK = 2**17


def by_chunks(size: int, work: Callable[[slice], object]) -> None:
    """On two threads, since numpy gives up the GIL."""
    parts = [slice(first, first + CHUNK) for first in range(0, size, CHUNK)]
    with ThreadPoolExecutor(2) as pool:
        list((pool.map if len(parts) > 1 else map)(work, parts))


def gather(values: Array, index: Array) -> Array:
    """As `values[index]`, which is slow for a narrow index. `take` would widen all of it first."""
    found = np.empty(len(index), values.dtype)
    by_chunks(len(index), lambda part: np.copyto(found[part], values.take(index[part])))
    return found


def search(table: Array, keys: Array, side: Literal["left", "right"] = "left") -> Array:
    """As `np.searchsorted`. For many sorted keys, it looks the table up in the keys instead."""
    if len(keys) > CHUNK:
        found = np.empty(len(keys), np.intp)
        by_chunks(len(keys), lambda part: np.copyto(found[part], search(table, keys[part], side)))
        return found
    if len(keys) < 1000 or not is_sorted(keys):
        return np.searchsorted(table, keys, side)
    first, last = np.searchsorted(table, keys[[0, -1]], side).tolist()
    if 4 * (last - first) > len(keys):
        return np.asarray(np.searchsorted(table[first:last], keys, side) + first)
    passed = np.searchsorted(keys, table[first:last], "right" if side == "left" else "left")
    return np.repeat(np.arange(first, last + 1), np.diff(passed, prepend=0, append=len(keys)))


def distinct(values: Array) -> Array:
    """As `np.unique`, which hashes and is 20 times slower on times that come in sorted runs."""
    values = np.sort(values, kind="stable")
    return values[np.append(True, values[1:] != values[:-1])] if len(values) else values


def is_sorted(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())
