"""Small kernels, each launched by itself, under a rate that changes."""

import torch
from parts import DEVICE, Net

x = torch.randn(4, 3, 16, 16, device=DEVICE)
model = Net().to(DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
while True:
    x = x.flip(0)
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
