"""A few large kernels: GPU-bound under any profiler, unless a fault is planted."""

import torch
from data import images
from harness import DEVICE, FLAGS, Clock, log
from torch import nn

layers = [nn.Conv2d(3, 128, 3, stride=2), nn.ReLU(), nn.Conv2d(128, 256, 3), nn.ReLU()]
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
clock = Clock()
for step, (x, y) in enumerate(images(), 1):
    x, y = x.to(DEVICE, non_blocking=True), y.to(DEVICE, non_blocking=True)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x / 255), y)
    loss.backward()
    optimizer.step()
    if FLAGS.fault == "item":
        log(loss.item())  # fault: item
    clock.tick()
    if step == FLAGS.steps:
        break
clock.write()
