"""Its buckets have the default size."""

import torch
from parts import DEVICE, Net, join_ranks

x = torch.randn(4, 3, 16, 16, device=DEVICE) + join_ranks()
model = torch.nn.parallel.DistributedDataParallel(Net().to(DEVICE))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
