"""A debugging mode was left on."""

import torch
from parts import DEVICE, Net

x = torch.randn(4, 3, 16, 16, device=DEVICE)
model = Net().to(DEVICE)
torch.autograd.set_detect_anomaly(True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
