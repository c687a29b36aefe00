"""The stand-ins give what numpy gives, whole or a chunk at a time."""

import numpy as np
import pytest

from nsysan._base import arrays


@pytest.fixture(params=[arrays.CHUNK, 1500], autouse=True)
def chunk(request, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", request.param)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [0, 50, 20_000])
def test_search(side, size):
    rng = np.random.default_rng(size)
    table, keys = np.sort(rng.integers(0, 3000, size)), rng.integers(-9, 3009, 7000)
    for each in (keys, np.sort(keys)):
        assert np.array_equal(arrays.search(table, each, side), np.searchsorted(table, each, side))


def test_gather():
    values, index = np.arange(100) ** 2, np.random.default_rng(0).integers(-1, 100, 7000, np.int16)
    assert np.array_equal(arrays.gather(values, index), values[index])
