"""What a data set holds that workers would share, repeat or lose."""

import functools
import io
import logging
import random
import sqlite3
import zipfile

import numpy as np
import pytest

from nsysan._capture.hook.listeners import datasets

CACHE = {}


class Samples:
    def __init__(self, read=None, **attributes):
        vars(self).update(attributes, read=read)

    def __getitem__(self, index):
        return self.read and self.read(self, index)


class WithGlobal:
    def __getitem__(self, index):
        CACHE[len(CACHE)] = index


class WithClassCache:
    @functools.lru_cache  # noqa: B019
    def __getitem__(self, index):
        return index


def changed(dataset):
    before = datasets.state(datasets.contents(dataset))
    dataset[1]
    after = datasets.state(datasets.contents(dataset))
    return [name for name in before if after[name] != before[name]]


def test_files_connections_and_generators_are_found_however_deep(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        found = datasets.held(datasets.contents(Samples(parts=[Samples(archive=archive)])))
    assert found == "an open file, `dataset.parts[0].archive.fp`"
    others = sqlite3.connect(":memory:"), (n for n in ()), random.Random(), np.random.default_rng(0)
    assert all(datasets.held(datasets.contents(Samples(it=each))) for each in others)


def test_a_logger_and_bytes_in_memory_are_no_obstacle(tmp_path):
    (logger := logging.Logger("own")).addHandler(logging.FileHandler(tmp_path / "log", "a+"))
    assert datasets.held(datasets.contents(Samples(log=logger, data=io.BytesIO()))) is None


@pytest.mark.parametrize(
    ("dataset", "names"),
    [
        (Samples(lambda self, i: self.cache.update({i: i}), cache={}), ["dataset.cache"]),
        (Samples(lambda self, i: self.seen.put(i, 1), seen=np.zeros(4)), ["dataset.seen"]),
        (WithGlobal(), ["CACHE"]),
        (WithClassCache(), ["dataset.__getitem__"]),
        (Samples(lambda self, i: setattr(self, "file", io.BytesIO()), file=None), []),
        (Samples(lambda self, i: self.rows[i], rows=[1, 2]), []),
    ],
)
def test_state_that_reading_changes(dataset, names):
    assert changed(dataset) == names
