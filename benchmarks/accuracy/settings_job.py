"""Train one model under several sets of settings, each in a capture range of its own.

Jobs that share a folder warm up first, then take turns on the GPU. Each run's own steps/s goes to
FOLDER/MODEL.jsonl, in the order of the captures.
"""

import argparse
import fcntl
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from settings_models import MODELS

STEPS = 12
PATIENCE_S = 85  # for the others to warm up, from the start


def prepare(name: str, batch: int, settings: list[str], device: str) -> Callable[[int], None]:
    """What the advice says, to the letter."""
    with torch.device(device):
        model, inputs, loss_of = MODELS[name](batch, "fused_attention" in settings)
    model.train()
    if "channels_last" in settings:
        model.to(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    if "compile" in settings:
        model.compile()
    fused = "fused_optimizer" in settings or None
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=fused)
    mark = torch.cuda.nvtx.range if device == "cuda" else nullcontext

    def train(steps: int) -> None:
        torch.set_float32_matmul_precision("high" if "tf32" in settings else "highest")
        for _ in range(steps):
            with mark("step"):
                with torch.autocast(device, torch.bfloat16, "mixed_precision" in settings):
                    loss = loss_of(model(inputs))
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        getattr(torch, device).synchronize()

    return train


@contextmanager
def turn(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("model", choices=list(MODELS))
    add("runs", nargs="+", help="settings joined by +, or none")
    add("--batch", type=int, required=True)
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for a dry run")
    options = parser.parse_args()
    folder, on_gpu = options.folder, options.device == "cuda"
    deadline = time.monotonic() + PATIENCE_S

    runs = {
        run: prepare(options.model, options.batch, run.split("+"), options.device)
        for run in options.runs
    }
    compiled = [run for run in runs if "compile" in run]
    for run in compiled or runs:
        with nullcontext() if compiled else turn(folder):  # compiling is the CPU's work
            runs[run](2)
    torch.cuda.empty_cache()
    (folder / f"{options.model}.cold").unlink(missing_ok=True)
    while any(folder.glob("*.cold")) and time.monotonic() < deadline:
        time.sleep(0.2)

    for run, train in runs.items():
        with turn(folder):
            train(3)
            if on_gpu:
                torch.cuda.profiler.start()
            start = time.perf_counter()
            train(STEPS)
            rate = STEPS / (time.perf_counter() - start)
        with (folder / f"{options.model}.jsonl").open("a") as log:
            print(json.dumps({"run": run, "steps": STEPS, "steps_per_s": round(rate, 3)}), file=log)
        if on_gpu:
            torch.cuda.profiler.stop()


if __name__ == "__main__":
    main()
