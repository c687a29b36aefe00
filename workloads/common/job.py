"""ResNet-18 training: warm-up, the profiled steps, one step of cool-down."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision.models import resnet18

from common import options, profilers
from common.clock import GpuClock, HostClock
from common.data import CLASSES, RandomImages

PREFETCH_FACTOR = 2


class Job:
    def __init__(self, script: str, description: str | None) -> None:
        self.options = options.parse(description)
        self.device = torch.device(self.options.device)
        self.cuda = self.device.type == "cuda"
        self._profiler = (
            profilers.PyTorch(self.cuda, f"{Path(script).stem}.pt.trace.json.gz")
            if self.options.profiler == "torch"
            else profilers.Nsys(self.cuda)
        )
        self.mark = self._profiler.mark
        self._clock = GpuClock() if self.cuda else HostClock()

        torch.backends.cudnn.deterministic = self.options.losses
        torch.manual_seed(self.options.seed)
        self._model = resnet18(num_classes=CLASSES).to(self.device)
        self._optimizer = torch.optim.Adam(self._model.parameters())
        self._losses: list[torch.Tensor] = []
        self._synchronize()  # the weights must be in place for any stream

    def loader(self, *, workers: int, pin_memory: bool = False) -> DataLoader:
        # Batches to spare: workers that run out of them would leave the CPUs unusually quiet.
        spare = PREFETCH_FACTOR * workers + 1
        batches = self.options.warmup + self.options.steps + 1 + spare
        size = self.options.batch_size
        return DataLoader(
            RandomImages(batches * size, self.options.image_size, self.options.seed),
            batch_size=size,
            num_workers=workers,
            prefetch_factor=PREFETCH_FACTOR if workers else None,
            pin_memory=pin_memory and self.cuda,
        )

    def train(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self._optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self._model(images), labels)
        loss.backward()
        self._optimizer.step()
        self._losses.append(loss.detach())  # .item() here would drain the GPU's queue
        self._clock.tick()

    def steps(self) -> Iterator[None]:
        """Run the caller's loop body once a step, inside `Batch N`, and print the speed."""
        warmup, steps = self.options.warmup, self.options.steps
        for number in range(warmup):
            yield from self._step(number)

        self._synchronize()
        with self._profiler.capture():
            self._clock.start()
            for number in range(warmup, warmup + steps):
                if number > warmup:
                    self._profiler.next_step()
                yield from self._step(number)
            self._synchronize()
        seconds = self._clock.seconds()

        yield from self._step(warmup + steps)
        self._synchronize()
        print(f"steps/s: {steps / seconds:.3f}", flush=True)
        if self.options.losses:
            print("losses:", *torch.stack(self._losses).tolist(), flush=True)

    def _step(self, number: int) -> Iterator[None]:
        with self.mark(f"Batch {number}"):
            yield

    def _synchronize(self) -> None:
        if self.cuda:
            torch.cuda.synchronize()
