"""A training job with switches for common faults and their fixes. Prints its own steps/s."""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from batches import load
from models import MODELS, Transformer
from torch import Tensor

from nsysan.torch import CudaPrefetcher

WARMUP = 10
QUEUED_PER_WORKER = 2  # DataLoader's default prefetch_factor

Train = Callable[..., tuple[Tensor, Tensor]]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=list(MODELS), required=True)
    add("--steps", type=int, default=24, help="captured steps")
    add("--workers", type=int, default=0, help="DataLoader workers, for images")
    add("--copy", choices=["blocking", "pinned", "stream"], default="pinned", help="of a batch")
    add("--item", action="store_true", help="read the loss on the host after each step")
    add("--work-ms", type=float, default=0, help="then keep the CPU busy for this long")
    add("--save-every", type=int, default=0, help="write a checkpoint every so many steps")
    add("--empty-cache", action="store_true", help="empty the allocator's cache after each step")
    add("--features", choices=["blocking", "async"], help="copy the last layer's to the host")
    add("--graph", action="store_true", help="replay the step as a CUDA graph")
    add("--no-nvtx", action="store_true")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for a dry run")
    options = parser.parse_args()
    if options.device == "cpu" and (options.graph or options.features == "async"):
        parser.error("--graph and --features async need a CUDA device")
    return options


def eager(model: Transformer, capturable: bool) -> Train:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=capturable)

    def train(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        loss, features = model(inputs, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach(), features.detach()

    return train


def graphed(train: Train, example: Sequence[Tensor]) -> Train:
    slots = [tensor.cuda() for tensor in example]
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):  # libraries and the optimizer's state cannot start up in a capture
            train(*slots)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        outputs = train(*slots)

    def replay(*batch: Tensor) -> tuple[Tensor, Tensor]:
        for slot, tensor in zip(slots, batch, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return outputs

    return replay


class AsyncDownload:
    """Copies to one pinned buffer, on a stream of its own."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._buffer: Tensor | None = None

    def __call__(self, tensor: Tensor) -> None:
        if self._buffer is None:
            self._buffer = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._buffer.copy_(tensor, non_blocking=True)
        tensor.record_stream(self._stream)


def work(milliseconds: float) -> None:
    """Stands in for logging or metrics: takes the same time whatever the GPU does."""
    deadline = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < deadline:
        pass


def build_step(options: argparse.Namespace, count: int, folder: Path) -> Callable[[int], None]:
    config, cuda = MODELS[options.model], options.device == "cuda"
    non_blocking = options.copy != "blocking"
    mark = torch.cuda.nvtx.range if cuda and not options.no_nvtx else nullcontext

    loader = load(config, count, options.workers, pin=cuda and non_blocking)
    # Workers start first, and fill their queues while the model is built.
    batches = iter(CudaPrefetcher(loader, options.device) if options.copy == "stream" else loader)
    with torch.device(options.device):
        model = Transformer(config).to(torch.bfloat16 if cuda else torch.float32)
    train = eager(model, capturable=options.graph)
    if options.graph:
        train = graphed(train, next(batches))
    download = AsyncDownload() if options.features == "async" else Tensor.cpu

    def step(number: int) -> None:
        with mark(f"step {number}"):
            with mark("get batch"):
                batch = next(batches)
            batch = [tensor.to(options.device, non_blocking=non_blocking) for tensor in batch]
            loss, features = train(*batch)
            if options.features:
                download(features)
            if options.item:
                loss.item()
            work(options.work_ms)
            if options.save_every and (number + 1) % options.save_every == 0:
                torch.save(model.state_dict(), folder / "checkpoint.pt")
            if options.empty_cache:
                torch.cuda.empty_cache()

    return step


def main() -> None:
    options = parse()
    cuda = options.device == "cuda"
    synchronize = torch.cuda.synchronize if cuda else torch.cpu.synchronize
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles at start-up; FlashAttention does not

    # Batches queued during start-up must run out before the capture, and the workers' work
    # must not run out during it.
    queued = QUEUED_PER_WORKER * options.workers
    warmup = WARMUP + queued
    with tempfile.TemporaryDirectory() as folder:
        step = build_step(options, warmup + options.steps + queued + 2, Path(folder))
        for number in range(warmup):
            step(number)
        synchronize()
        if cuda:
            torch.cuda.profiler.start()
        start = time.perf_counter()
        for number in range(warmup, warmup + options.steps):
            step(number)
        synchronize()
        seconds = time.perf_counter() - start
        if cuda:
            torch.cuda.profiler.stop()
    print(f"steps: {options.steps}\nsteps/s: {options.steps / seconds:.3f}", flush=True)


if __name__ == "__main__":
    main()
