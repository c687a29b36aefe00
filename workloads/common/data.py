"""Synthetic images whose making costs CPU time, as decoding would."""

from dataclasses import dataclass

import torch
from torch.utils.data import Dataset

CLASSES = 10


@dataclass
class RandomImages(Dataset[tuple[torch.Tensor, int]]):
    count: int
    size: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        # Seeded per sample, so that it does not matter which process makes it.
        generator = torch.Generator().manual_seed(self.seed * 1_000_003 + index)
        return torch.randn(3, self.size, self.size, generator=generator), index % CLASSES
