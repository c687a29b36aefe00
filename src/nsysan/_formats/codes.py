"""Small dense codes for the ids of threads, streams and strings."""

from threading import Lock
from typing import TypeVar

import numpy as np

from nsysan._base.arrays import Array

_Key = TypeVar("_Key", str, tuple[str, int], tuple[int, int], tuple[int, int, int])


class Coder:
    """Numbers keys as it meets them. Safe to share between threads."""

    def __init__(self) -> None:
        self._codes: dict[int, int] = {}
        self._lock = Lock()

    @property
    def keys(self) -> list[int]:
        """The key of each code."""
        return list(self._codes)

    def encode(self, keys: Array) -> Array:
        if not len(keys):
            return np.zeros(0, np.int32)
        low, high = int(keys.min()), int(keys.max())
        if low == high:
            return np.full(len(keys), self._lookup([low])[0], np.int32)
        if high - low < 4 * len(keys):
            offsets = keys - low
            table = np.zeros(high - low + 1, np.int32)
            table[offsets] = 1
            used = np.flatnonzero(table)
            table[used] = self._lookup((used + low).tolist())
            return np.asarray(table[offsets])
        runs = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        distinct, inverse = np.unique(keys[runs], return_inverse=True)
        codes = np.array(self._lookup(distinct.tolist()), np.int32)
        return np.repeat(codes[inverse], np.diff(runs, append=len(keys)))

    def _lookup(self, keys: list[int]) -> list[int]:
        with self._lock:
            return [self._codes.setdefault(key, len(self._codes)) for key in keys]


class Strings:
    """Distinct texts, each with its index."""

    def __init__(self) -> None:
        self._index: dict[str, int] = {}
        self._lock = Lock()

    @property
    def texts(self) -> list[str]:
        return list(self._index)

    def add(self, text: str) -> int:
        return self._index.setdefault(text, len(self._index))

    def add_all(self, texts: list[str]) -> Array:
        """Unlike `add`, safe to call from several threads."""
        with self._lock:
            return np.array([self.add(text) for text in texts], np.int32)


def ranked(keys: list[_Key]) -> tuple[list[_Key], Array]:
    """The distinct keys in order, and where each of `keys` is among them."""
    distinct = sorted(set(keys))
    rank = {key: index for index, key in enumerate(distinct)}
    return distinct, np.array([rank[key] for key in keys], np.int32)
