"""Two ranks whose reductions are slow, and that reduce after each of four micro-batches."""

import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook


def slowly(group, bucket):
    time.sleep(0.03)
    return allreduce_hook(group, bucket)


def train(rank=None, store=None):
    dist.init_process_group("gloo", *([] if rank is None else [f"file://{store}", None, 2, rank]))
    data = torch.arange(8000.0).view(-1, 1).sin()
    loader = torch.utils.data.DataLoader(data, sampler=torch.utils.data.DistributedSampler(data))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model.register_comm_hook(None, slowly)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for n, x in enumerate(loader):
        assert not ("crash" in sys.argv and dist.get_rank() and n == 9), "a bad sample"
        loss = model(x).square().mean()
        loss.backward()
        if n % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
    dist.barrier()
    os._exit(0)  # Gloo's threads outlive destroy_process_group(), and can abort Python's shutdown.


if __name__ == "__main__" and "spawn" in sys.argv:
    torch.multiprocessing.spawn(train, [tempfile.mkdtemp() + "/store"], nprocs=2)
elif __name__ == "__main__":
    train()
