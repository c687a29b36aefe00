"""Workers start anew every six steps."""

import torch
from parts import DEVICE, Net, Pictures
from torch.utils.data import DataLoader

loader = DataLoader(Pictures(24), 4, num_workers=1)
model = Net().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    for x in loader:
        x = x.to(DEVICE)
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
