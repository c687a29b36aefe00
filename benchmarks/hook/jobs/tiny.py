"""A launch-bound MLP with two blocking copies and an `.item()` a step, all of which get marked."""

import torch
from harness import DEVICE, FLAGS, Clock
from torch.utils.data import DataLoader

torch.manual_seed(0)
layers = [
    layer for _ in range(FLAGS.layers) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())
]
model = torch.nn.Sequential(*layers).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters())
batches = [(torch.randn(32, 64), torch.randint(64, (32,))) for _ in range(FLAGS.steps)]
losses = []
clock = Clock()
for x, y in DataLoader(batches, batch_size=None):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE))
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    clock.tick()
clock.write(last_loss=losses[-1])
