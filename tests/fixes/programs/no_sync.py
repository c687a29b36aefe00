"""Each micro-batch reduces its gradients."""

import torch
from parts import DEVICE, Net, join_ranks

x = torch.randn(4, 3, 16, 16, device=DEVICE) + join_ranks()
model = torch.nn.parallel.DistributedDataParallel(Net().to(DEVICE))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for n in range(10**6):
    loss = model(x * (n % 5)).square().mean()
    loss.backward()
    if n % 2:
        optimizer.step()
        optimizer.zero_grad()
