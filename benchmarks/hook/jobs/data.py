"""Synthetic samples, which are slow to make under `--fault loader`."""

import time

import torch
from harness import CUDA, FLAGS
from torch.utils.data import DataLoader, Dataset

BATCH, SIDE = (96, 224) if CUDA else (2, 32)
WORKERS = 2 if FLAGS.fault == "loader" or not CUDA else 4


class Samples(Dataset):
    def __init__(self, sample: object, batch: int) -> None:
        self._sample, self._batch = sample, batch

    def __len__(self) -> int:
        return self._batch * (FLAGS.steps + 20)

    def __getitem__(self, index: int) -> object:
        if FLAGS.fault == "loader":
            time.sleep(0.25 / self._batch)
        return self._sample


def images() -> DataLoader:
    samples = Samples((torch.randint(256, (3, SIDE, SIDE), dtype=torch.uint8), 1), BATCH)
    return DataLoader(samples, BATCH, num_workers=WORKERS, pin_memory=CUDA)  # fault: loader
