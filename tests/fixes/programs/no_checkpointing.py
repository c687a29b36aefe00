"""Each forward pass runs twice, with memory to spare."""

import torch
from parts import DEVICE, language_model

model = language_model().train()
model.gradient_checkpointing_enable()
x = torch.randint(50, (2, 8), device=DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    loss = model(x, labels=x).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
