"""Scores for samples that are slow to load."""

import time

import torch


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.full((8,), index / 10)


model = torch.nn.Linear(8, 3).eval()
with torch.no_grad(), open("scores.txt", "w") as file:
    for x in torch.utils.data.DataLoader(Samples(), 2):
        scores = model(x)
        print(scores.numpy().tolist(), file=file)
