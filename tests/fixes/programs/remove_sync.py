"""Each loss is read, though only their sum is used."""

import torch
from parts import DEVICE, Net

x = torch.randn(4, 3, 16, 16, device=DEVICE)
model = Net().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
total = 0
for _ in range(10**5):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
print(total)
