"""Synthetic batches on the host: tokens that are ready, images that take CPU time to make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from models import Config
from torch.utils.data import DataLoader, Dataset


@dataclass
class Images(Dataset[tuple[torch.Tensor, int]]):
    config: Config
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        size = self.config.image_size
        return torch.randn(3, size, size), index % self.config.classes


def load(config: Config, count: int, workers: int, pin: bool) -> Iterable[Sequence[torch.Tensor]]:
    if config.images:
        images = Images(config, count * config.batch_size)
        return DataLoader(images, config.batch_size, num_workers=workers, pin_memory=pin)
    text = torch.randint(config.classes, (count, config.batch_size, config.length + 1))
    inputs, targets = text[..., :-1].contiguous(), text[..., 1:].contiguous()
    if pin:
        inputs, targets = inputs.pin_memory(), targets.pin_memory()
    return list(zip(inputs, targets, strict=True))
