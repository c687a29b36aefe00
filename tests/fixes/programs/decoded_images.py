"""Each photo is decoded and resized anew, before it is cropped at random."""

import tempfile
from pathlib import Path

import torch
from parts import DEVICE, Net
from torchvision import datasets, transforms

(folder := Path(tempfile.mkdtemp(), "cats")).mkdir()
for n in range(64):
    pixels = torch.rand(3, 90, 120, generator=torch.Generator().manual_seed(n))
    transforms.ToPILImage()(pixels).save(folder / f"{n}.jpg")
steps = [transforms.Resize(20), transforms.RandomCrop(16), transforms.ToTensor()]
photos = datasets.ImageFolder(folder.parent, transforms.Compose(steps))
model = Net().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x, _ in torch.utils.data.DataLoader(photos, 4, shuffle=True):
    loss = model(x.to(DEVICE)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
