"""DDP with gradient accumulation.  usage: torchrun --nproc-per-node=2 ddp.py"""
# ruff: noqa: E402

import argparse
import os

rank = int(os.environ["RANK"])
# Two ranks on one GPU: NCCL must take them for two hosts.
os.environ |= {
    "NCCL_HOSTID": f"host{rank}",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
}

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--accum", type=int, default=4)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
width, depth, length = (512, 4, 256) if device == "cuda" else (16, 1, 8)
if device == "cuda":
    torch.cuda.set_device(0)
dist.init_process_group("nccl" if device == "cuda" else "gloo")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(8000, width)
        self.body = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True), depth
        )
        self.head = nn.Linear(width, 10)

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)).mean(1))


torch.manual_seed(0)
data = TensorDataset(torch.randint(8000, (60000, length)), torch.randint(10, (60000,)))
loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data), pin_memory=True)
model = nn.parallel.DistributedDataParallel(Encoder().to(device))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for i, (ids, labels) in enumerate(loader):
    ids, labels = ids.to(device, non_blocking=True), labels.to(device, non_blocking=True)
    with torch.autocast(device, dtype=torch.bfloat16):
        loss = F.cross_entropy(model(ids), labels) / args.accum
    loss.backward()
    if (i + 1) % args.accum == 0:
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and (i + 1) % (10 * args.accum) == 0:
            print(f"batch {i + 1} loss {loss.item() * args.accum:.3f}")
dist.destroy_process_group()
