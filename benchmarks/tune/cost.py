"""What a trial's timer costs a step, on a job that the host holds back. Uses a GPU if there is one.

    python benchmarks/tune/cost.py

Two processes differ by more than the cost. So one process takes the timer's patches off and puts
them back, in turns of a few steps.
"""

import os
import statistics
import sys
import tempfile
import time

import torch
from torch.utils.data import DataLoader, TensorDataset, _utils, dataloader

from nsysan._capture.hook import loaders, training
from nsysan._capture.hook.listeners.trial import Trial
from nsysan._capture.hook.messages import Order
from nsysan._capture.hook.places import Places
from nsysan._capture.hook.runtime import Hook

WARMUP, TURNS, STEPS, LAYERS = 100, 400, 5, 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PATCHED = [
    (dataloader._BaseDataLoaderIter, "__next__"),
    (_utils.fetch._MapDatasetFetcher, "fetch"),
    (torch.autograd, "_engine_run_backward"),
    (sys.modules["torch.optim.optimizer"], "_global_optimizer_pre_hooks"),
    (sys.modules["torch.optim.optimizer"], "_global_optimizer_post_hooks"),
]


def current() -> list[object]:
    found = [getattr(owner, name) for owner, name in PATCHED]
    return [each.copy() if isinstance(each, dict) else each for each in found]


def main(folder: str) -> None:
    plain = current()
    os.environ["NSYSAN_RUN"] = folder
    trial = Trial(hook := Hook(torch, Places(folder)), Order(steps=sys.maxsize))
    trial.listen()
    loaders.patch(hook)
    training.patch(hook)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(LAYERS))).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    batches = iter(DataLoader(TensorDataset(torch.randn(10**5, 64)), 8))

    def step_seconds(patches: list[object], steps: int = STEPS) -> float:
        for (owner, name), value in zip(PATCHED, patches, strict=True):
            setattr(owner, name, value)
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(next(batches)[0].to(DEVICE)).square().mean().backward()
            optimizer.step()
        return (time.perf_counter() - began) / steps

    step_seconds(current(), WARMUP)
    timed = current()
    turns = [(step_seconds(plain), step_seconds(timed)) for _ in range(TURNS)]
    assert hook.alive and trial.stopwatch.step == WARMUP + TURNS * STEPS - 1
    hook.alive = False
    step = statistics.median(without for without, _ in turns)
    costs = sorted(with_ - without for without, with_ in turns)
    margin = round(TURNS**0.5)  # of the ranks, for the median's 95% interval
    low, cost, high = (costs[TURNS // 2 + each] / step for each in (-margin, 0, margin))
    print(f"{DEVICE}: {cost:.2%} ({low:.2%} to {high:.2%}) of a step of {step * 1e3:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(name)
