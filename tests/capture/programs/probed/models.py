"""Models whose FLOPs have a closed form. `models.py NAME BATCH [compile|small]` trains one."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, DEPTH, LENGTH, WORDS, SIDE = (
    (768, 12, 512, 32000, 224) if DEVICE == "cuda" else (32, 4, 24, 50, 32)
)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.out, self.drop = nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.drop(self.out(seen.transpose(1, 2).flatten(2)))
        return x + self.mlp(x)  # the widest activations


class GPT(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks, self.reentrant = nn.ModuleList(Block() for _ in range(DEPTH)), reentrant

    def forward(self, ids):
        x = self.words(ids)
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x).flatten(0, 1)


def make(name, batch, **more):
    """A model, a batch with its labels, and the FLOPs of a step."""
    if name == "gpt":
        ids = torch.randint(WORDS, (batch, LENGTH))
        each = 6 * (12 * DEPTH * WIDTH**2 + WIDTH * WORDS) + 12 * DEPTH * WIDTH * LENGTH
        return GPT(**more), ids, ids.flatten(), each * ids.numel()
    if name == "resnet":
        from torchvision.models import resnet50

        # torchvision publishes 4.089e9 multiply-adds for an image of 224 by 224.
        flops = 6 * ((4.089e9 - 2048e3) * (SIDE / 224) ** 2 + 2048e3) * batch
        return resnet50(), torch.randn(batch, 3, SIDE, SIDE), torch.randint(9, (batch,)), flops
    model = nn.Sequential(nn.Linear(WIDTH, 8 * WIDTH), nn.ReLU(), nn.Linear(8 * WIDTH, WORDS))
    flops = (4 * WIDTH + 6 * WORDS) * 8 * WIDTH * batch
    return model, torch.randn(batch, WIDTH), torch.randint(WORDS, (batch,)), flops


def train(model, inputs, labels, steps=6, each=lambda n, loss: None, half=DEVICE == "cuda"):
    optimizer, losses = torch.optim.AdamW(model.to(DEVICE).parameters()), []
    for n in range(steps):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
            loss = functional.cross_entropy(model(inputs.to(DEVICE)), labels.to(DEVICE))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        each(n, loss)
    return losses


if __name__ == "__main__":
    if "small" in sys.argv:  # so that it soon finds the limit
        torch.cuda.set_per_process_memory_fraction(12e9 / torch.cuda.mem_get_info()[1])
    net, *given, expected = make(sys.argv[1], int(sys.argv[2]))
    train(torch.compile(net) if "compile" in sys.argv else net, *given, steps=16)
    print(expected, torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0)
