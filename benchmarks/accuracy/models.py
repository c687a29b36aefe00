"""A GPT-2-style language model in two sizes, and a vision transformer.

Few, wide layers keep the two large ones GPU-bound even on a slow host.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_WIDTH = 64
PATCH = 16


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    length: int  # tokens or patches in a sample
    classes: int
    batch_size: int
    images: bool = False

    @property
    def image_size(self) -> int:
        return round(self.length**0.5) * PATCH


MODELS = {
    "gpt": Config(layers=6, width=1024, length=512, classes=16384, batch_size=48),
    "small-gpt": Config(layers=4, width=128, length=64, classes=1024, batch_size=8),
    "vit": Config(layers=16, width=768, length=256, classes=1000, batch_size=160, images=True),
}


class Block(nn.Module):
    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).unflatten(2, (3, -1, HEAD_WIDTH)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class PatchEmbedding(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(3 * PATCH * PATCH, width)

    def forward(self, images: Tensor) -> Tensor:
        grid = images.to(self.weight.dtype).unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH)
        return super().forward(grid.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.images = config.width, config.images
        self.embed = PatchEmbedding(width) if self.images else nn.Embedding(config.classes, width)
        self.position = nn.Parameter(0.02 * torch.randn(config.length, width))
        blocks = (Block(width, causal=not self.images) for _ in range(config.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, config.classes)

    def forward(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the last layer's features."""
        features = self.body(self.embed(inputs) + self.position)
        logits = self.head(features.mean(1) if self.images else features.flatten(0, 1))
        return functional.cross_entropy(logits, targets.flatten()), features
