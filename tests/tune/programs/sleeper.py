"""A job that takes just as long as it is told to, in epochs with validation between them."""

import argparse
import time

import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
for flag in ("--batches", "--batch-ms", "--step-ms", "--start-ms"):
    parser.add_argument(flag, type=int, default=0)
args = parser.parse_args()


def collate(samples):
    time.sleep(args.batch_ms / 1000)
    return torch.ones(1)


def start(worker):
    time.sleep(args.start_ms / 1000)


loader = DataLoader(range(args.batches), num_workers=2, collate_fn=collate, worker_init_fn=start)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
first_step = 0.5
while True:
    model.train()
    for x in loader:
        time.sleep(args.step_ms / 1000 + first_step)
        first_step = 0
        model(x).sum().backward()
        optimizer.step()
    model.eval()
    time.sleep(1)
