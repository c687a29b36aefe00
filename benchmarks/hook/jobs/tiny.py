"""A launch-bound MLP. With `--fault item` it syncs three times a step, and all are marked."""

import torch
from harness import CUDA, DEVICE, FLAGS, Clock
from torch.utils.data import DataLoader

torch.manual_seed(0)
layers = [layer for _ in range(8) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters())
batches = [(torch.randn(32, 64), torch.randint(64, (32,))) for _ in range(FLAGS.steps)]
syncs = FLAGS.fault == "item"
if CUDA and not syncs:
    batches = [(x.pin_memory(), y.pin_memory()) for x, y in batches]
clock = Clock()
for x, y in DataLoader(batches, batch_size=None):
    if syncs:
        x, y = x.to(DEVICE), y.to(DEVICE)
    else:
        x, y = x.to(DEVICE, non_blocking=True), y.to(DEVICE, non_blocking=True)
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    if syncs:
        loss.item()
    clock.tick()
clock.write(last_loss=loss.item())
