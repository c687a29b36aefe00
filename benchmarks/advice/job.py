"""A training loop with one fault in it or, with --fixed, with the advised code in its place."""

import argparse
import fcntl
import json
import os
import tempfile
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault")
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--save-every", type=int, default=8)
parser.add_argument("--lock", default=os.devnull, help="jobs that share it take turns")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
WARMUP, STEPS = 10, max(48, 3 * args.save_every)


def jitter(sample):
    return sample + sum((n * 7) % 13 for n in range(30_000)) * 1e-9  # transform


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        return jitter(torch.randn(width))


def confusion(values):
    return sum(a > b for a in values for b in values)  # metric


def positive_mean(outputs):
    kept = outputs[outputs > 0]  # mask
    return kept.mean()


def prepare():
    return sum(n * n for n in range(200_000))


def train_step(inputs):
    optimizer.zero_grad()
    outputs = model(inputs)
    loss = positive_mean(outputs) if args.fault == "mask" else outputs.square().mean()
    if args.fault == "mask":
        prepare()
    loss.backward()
    optimizer.step()
    return outputs


small = args.fault in ("launches", "transform") or device == "cpu"
width, rows = (256, 64) if small else (2048, 8192)
model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(8)))
model.to(device)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
inputs = torch.randn(rows, width, device=device)
batches = [inputs] * (WARMUP + STEPS + 1)
if args.fault == "transform":
    batches = torch.utils.data.DataLoader(Samples(), 32, num_workers=2, pin_memory=True)
if args.fixed:
    from nsysan.torch import BackgroundSaver, GraphedStep, LateDownload

    saver, download = BackgroundSaver(), LateDownload()
    train_step = GraphedStep(train_step) if args.fault == "launches" else train_step
model(inputs).sum().item()

with open(args.lock, "w") as lock, tempfile.TemporaryDirectory() as folder:
    fcntl.flock(lock, fcntl.LOCK_EX)
    for step, batch in enumerate(batches):
        if step in (WARMUP, WARMUP + STEPS):
            inputs[0, 0].item()
            if step > WARMUP:
                break
            began = time.perf_counter()
        outputs = train_step(batch.to(device, non_blocking=True))
        if args.fault == "metric":
            confusion(outputs[:64, :12].flatten().tolist())
        elif args.fault == "download":
            results = download(outputs) if args.fixed else [outputs.detach().cpu()]
        elif args.fault == "checkpoint" and (step + 1) % args.save_every == 0:
            (saver.save if args.fixed else torch.save)(model.state_dict(), f"{folder}/model.pt")
    print(json.dumps({"steps_per_s": STEPS / (time.perf_counter() - began)}))
    if args.fixed:
        saver.wait()
