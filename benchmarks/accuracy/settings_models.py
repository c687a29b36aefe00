"""Models as people write them, in float32, and the settings to try on each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Case(NamedTuple):
    model: nn.Module
    inputs: Tensor
    loss: Callable[[object], Tensor]


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [
            (nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(2)
        ]
        self.body = nn.Sequential(*layers[0], *layers[1])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Level(nn.Module):
    """One resolution of a U-Net, around all lower ones."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.before, self.after = Residual(width), Residual(width)
        self.down = nn.Conv2d(width, 2 * width, 3, 2, 1)
        self.inner = Level(2 * width, depth - 1) if depth else Residual(2 * width)
        self.join = nn.Conv2d(3 * width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        below = functional.interpolate(self.inner(self.down(x)), scale_factor=2)
        return self.after(self.join(torch.cat([x, below], 1)))


def unet(batch: int, _: bool) -> Case:
    model = nn.Sequential(nn.Conv2d(3, 128, 3, padding=1), Level(128, 1), nn.Conv2d(128, 3, 1))
    return Case(model, torch.randn(batch, 3, 64, 64), lambda out: out.float().square().mean())


def mlp(batch: int, _: bool) -> Case:
    layers = [each for _ in range(8) for each in (nn.Linear(3072, 3072), nn.ReLU())]
    return Case(nn.Sequential(*layers), torch.randn(batch, 3072), classify)


def classify(logits: Tensor) -> Tensor:
    logits = logits.flatten(0, -2)
    return functional.cross_entropy(logits, logits.new_zeros(len(logits), dtype=torch.long))


def vision(name: str) -> Callable[[int, bool], Case]:
    def build(batch: int, _: bool) -> Case:
        from torchvision.models import get_model

        return Case(get_model(name), torch.randn(batch, 3, 224, 224), classify)

    return build


def transformer(name: str, inputs: Callable[[int], Tensor], **shape: object) -> Callable[..., Case]:
    def build(batch: int, fused: bool) -> Case:
        import transformers

        kind = getattr(transformers, name)
        config = kind.config_class(attn_implementation="sdpa" if fused else "eager", **shape)
        return Case(kind(config), inputs(batch), lambda out: classify(out.logits))

    return build


def tokens(length: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randint(10, 8000, (batch, length))


# Each takes the batch size, and whether attention is fused.
MODELS = {
    "mlp": mlp,
    "unet": unet,
    "vgg": vision("vgg16_bn"),
    "mobilenet": vision("mobilenet_v2"),
    "convnext": vision("convnext_tiny"),
    "regnet": vision("regnet_y_3_2gf"),
    "resnet34": vision("resnet34"),
    "efficientnet": vision("efficientnet_b0"),
    "swin": vision("swin_t"),
    "opt": transformer("OPTForCausalLM", tokens(1024), num_hidden_layers=4, use_cache=False),
    "bert": transformer("BertForMaskedLM", tokens(512), num_hidden_layers=4, vocab_size=8192),
    "vit": transformer(
        "ViTForImageClassification",
        lambda batch: torch.randn(batch, 3, 224, 224),
        num_hidden_layers=6,
        num_labels=1000,
    ),
    "llama": transformer(
        "LlamaForCausalLM",
        tokens(1024),
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=3,
        num_attention_heads=16,
        vocab_size=16384,
        use_cache=False,
    ),
}
