"""The quick paths for long arrays, against the plain ways. Small traces never reach them."""

from itertools import pairwise

import numpy as np
import pytest

from nsysan._base.arrays import gather, search
from nsysan._base.intervals import cut, innermost, punch, subtract, union


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def scattered(rng, count, longest):
    start = np.sort(rng.integers(0, 20_000, count))
    return start, start + rng.integers(1, longest, count)


@pytest.mark.parametrize("size", [0, 1, 200, 5000])
@pytest.mark.parametrize("side", ["left", "right"])
def test_search(rng, size, side):
    table, keys = np.sort(rng.integers(0, 900, size)), rng.integers(100, 700, 3000)
    for each in (keys, np.sort(keys)):
        assert search(table, each, side).tolist() == np.searchsorted(table, each, side).tolist()


def test_gather(rng):
    values, index = rng.random(300), rng.integers(-300, 300, 150_000, np.int16)
    assert (gather(values, index) == values[index]).all()


def test_punch(rng):
    whole = union(*scattered(rng, 1500, 20))
    rest = subtract(whole, union(*scattered(rng, 1500, 6)))
    found, source = punch(whole, subtract(whole, rest))
    assert (found.start.tolist(), found.end.tolist()) == (rest.start.tolist(), rest.end.tolist())
    assert ((whole.start[source] <= found.start) & (found.end <= whole.end[source])).all()


@pytest.mark.parametrize("count", [0, 50, 4000])
def test_cut(rng, count):
    start, end = scattered(rng, 1500, 30)
    edges = np.unique(np.append(0, rng.integers(0, 19_000, count)))
    wanted = []
    for row, (first, last) in enumerate(zip(start, end, strict=True)):
        points = [first, *edges[(edges > first) & (edges < last)], last]
        wanted += [(row, (edges <= a).sum() - 1, a, b) for a, b in pairwise(points)]
    assert list(zip(*cut(start, end, edges), strict=True)) == wanted


@pytest.mark.parametrize("longest", [2, 60, 3000])
def test_innermost(rng, longest):
    start, end = scattered(rng, 200, longest)
    times = np.sort(rng.integers(-100, 24_000, 1500))
    wanted = [np.flatnonzero((start <= t) & (t < end)).max(initial=-1) for t in times]
    assert innermost(start, end, times).tolist() == wanted
