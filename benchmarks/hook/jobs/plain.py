"""ResNet-50 in plain PyTorch: GPU-bound unless a fault is planted."""

import torch
from data import images
from harness import DEVICE, FLAGS, SAVE_EVERY, Clock, log
from torchvision.models import resnet50

model = resnet50(num_classes=10).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
clock = Clock()
for step, (x, y) in enumerate(images(), 1):
    x, y = x.to(DEVICE, non_blocking=True), y.to(DEVICE, non_blocking=True)
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x / 255), y)
    loss.backward()
    optimizer.step()
    if FLAGS.fault == "item":
        log(loss.item())  # fault: item
    if FLAGS.fault == "checkpoint" and step % SAVE_EVERY == 5:
        torch.save(model.state_dict(), "model.pt")  # fault: checkpoint
    clock.tick()
    if step == FLAGS.steps:
        break
clock.write()
