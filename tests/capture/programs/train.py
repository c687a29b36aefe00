"""A small training job in many shapes. Tests find its lines by the comments at their ends."""

import argparse
import gc
import os
import sys
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
for name, default in (("batches", 8), ("epochs", 5), ("accumulate", 1), ("workers", 0)):
    parser.add_argument(f"--{name}", type=int, default=default)
for name in ("start-method", "compile", "break-hook"):
    parser.add_argument(f"--{name}")
for name in ("validate", "no-loader", "no-optimizer", "own-capture", "stalls", "linger"):
    parser.add_argument(f"--{name}", action="store_true")
flags = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
if flags.own_capture:
    import own_capture


class Data(TensorDataset):
    def __getitem__(self, index):
        if flags.stalls:
            time.sleep(0.01)  # decode
        return super().__getitem__(index)


def loader(batches, workers=0):
    data = Data(torch.randn(batches * 4, 8), torch.randn(batches * 4, 1))
    more = {"multiprocessing_context": flags.start_method} if workers else {}
    more["persistent_workers"] = more.get("multiprocessing_context") == "spawn"
    return DataLoader(data, 4, True, num_workers=workers, **more)  # loader


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    model = model.to(device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = None if flags.no_optimizer else torch.optim.SGD(model.parameters(), lr=0.01)

    def forward(x, y):
        return (model(x.to(device)) - y.to(device)).square().mean()

    def update():
        optimizer.step()
        optimizer.zero_grad()

    def read(loss):
        clipped = loss.detach().clamp(max=5)
        return clipped.cpu().item() * 2 if clipped > 0 else 0

    if flags.compile:
        forward, update, read = (
            torch.compile(f, backend=flags.compile) for f in (forward, update, read)
        )
    pairs = [(torch.randn(4, 8), torch.randn(4, 1))] * flags.batches
    training = pairs if flags.no_loader else loader(flags.batches, flags.workers)
    validation = loader(3) if flags.validate else []
    total, step = 0.0, 0
    for _ in range(flags.epochs):
        for number, (x, y) in enumerate(training, 1):  # loop
            if flags.own_capture:
                own_capture.before(step)
            if flags.break_hook and step == 15:
                module, owner, name = flags.break_hook.split(".")
                setattr(getattr(sys.modules[f"_nsysan_hook.{module}"], owner), name, None)
                x.to(device).sum().item()  # a line that the hook has yet to look up
            loss = forward(x, y)
            total += loss.item()  # item
            if flags.compile:
                total += read(loss)
            if optimizer:
                loss.backward()
                if number % flags.accumulate == 0:
                    update()
            if flags.stalls:
                torch.save(model.state_dict(), os.devnull)  # save
                torch.cuda.empty_cache()  # empty_cache
                gc.collect(0)
            step += 1
        with torch.no_grad():
            for x, y in validation:
                total += float(forward(x, y))
    print("total:", total, torch.rand(1).item(), flush=True)
    time.sleep(0.123)  # shows in a trace that was not stopped
    if flags.compile:
        counters = torch._dynamo.utils.counters
        print("graphs:", dict(counters["stats"]), sum(counters["graph_break"].values()))
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()
    while flags.linger:
        print("still here", flush=True)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
