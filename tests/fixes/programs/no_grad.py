"""It keeps a graph that nothing uses."""

import torch
from parts import DEVICE, Net

x = torch.randn(4, 3, 16, 16, device=DEVICE)
model = Net().to(DEVICE)
while True:
    x = x.flip(0)
    scores = model(x)
