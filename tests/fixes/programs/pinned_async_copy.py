"""Each upload is pageable, and blocks."""

import torch
from parts import DEVICE, Net, Pictures
from torch.utils.data import DataLoader

loader = DataLoader(Pictures(), 64)
model = Net().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x in loader:
    x = x.to(DEVICE)
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
