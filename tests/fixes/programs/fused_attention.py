"""Attention is written out."""

import torch
from parts import DEVICE


class Attention(torch.nn.Linear):
    def forward(self, x):
        q, k, v = super().forward(x).chunk(3, -1)
        weights = (q @ k.transpose(-2, -1) / 3).softmax(dim=-1)
        return weights @ v


x = torch.randn(4, 2, 16, 8, device=DEVICE)
model = Attention(8, 24).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
