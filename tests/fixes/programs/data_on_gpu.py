"""A small data set is read anew in each epoch."""

import torch
from parts import DEVICE, Net, Pictures

model = Net().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x in torch.utils.data.DataLoader(Pictures(2000), 4, shuffle=True):
    x = x.to(DEVICE)
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
