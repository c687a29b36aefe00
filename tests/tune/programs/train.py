"""A job whose samples are slow and random. Its one argument plants a fault."""

import os
import random
import subprocess
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

FAULT = sys.argv[1] if len(sys.argv) > 1 else ""


class Slow(Dataset):
    served = 0

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        time.sleep(0.02)
        if torch.utils.data.get_worker_info() and FAULT == "hang":
            time.sleep(600)
        self.served += FAULT == "stateful"
        return torch.randn(8) + random.random() + self.served, torch.tensor([index / 4000])


def main():
    with open("started", "a") as log:
        subprocess.Popen(["sleep", "300"], start_new_session=True, stdout=log, stderr=log)
    os.environ["HF_TOKEN"] = "hf_MadeUp"
    loader = DataLoader(Slow(), batch_size=2, shuffle=True)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
