"""The interval primitives against sets of integers."""

import random

import numpy as np
import pytest

from nsysan._base.intervals import innermost, intersect, subtract, union

SEEDS = pytest.mark.parametrize("seed", range(25))


def draw(rng):
    starts = [rng.randrange(-20, 100) for _ in range(rng.randrange(15))]
    pairs = [(start, start + rng.randrange(15)) for start in starts]
    columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return union(*columns), {t for start, end in pairs for t in range(start, end)}


def points(intervals):
    assert (intervals.start < intervals.end).all()
    assert (intervals.end[:-1] <= intervals.start[1:]).all()
    return {t for s, e in zip(intervals.start, intervals.end, strict=True) for t in range(s, e)}


@SEEDS
def test_set_operations(seed):
    rng = random.Random(seed)
    (a, in_a), (b, in_b) = draw(rng), draw(rng)
    assert points(a) == in_a
    assert a.total == len(in_a)
    assert points(intersect(a, b)) == in_a & in_b
    assert points(subtract(a, b)) == in_a - in_b
    assert points(a.clip(10, 60)) == in_a & set(range(10, 60))
    assert points(a.complement(10, 60)) == set(range(10, 60)) - in_a


@SEEDS
def test_lookups(seed):
    a, in_a = draw(random.Random(seed))
    times = np.arange(-30, 130)
    assert a.contains(times).tolist() == [t in in_a for t in times]
    assert a.within(times, times + 7).tolist() == [len(in_a & {*range(t, t + 7)}) for t in times]


def test_innermost_of_nested_ranges():
    # 0 ██████████
    # 1  ████
    # 2   █    3 █
    start, end = np.array([0, 1, 2, 7]), np.array([10, 5, 3, 8])
    assert innermost(start, end, np.arange(11)).tolist() == [0, 1, 2, 1, 1, 0, 0, 3, 0, 0, -1]
