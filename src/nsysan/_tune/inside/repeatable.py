"""Make runs do the same work whatever their speed, and note enough to tell whether they did."""

from __future__ import annotations

import math
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .messages import Report

if TYPE_CHECKING:
    from .trial import Trial

#: Later losses drift apart even between identical runs on a GPU.
CHECKED_STEPS = 5
#: Where steps accumulate many batches. Seeding them takes time, so it soon ends.
CHECKED_BATCHES = 24
_SAMPLED = 509  # values of a tensor; a prime, so as not to fall in step with its rows


class Losses:
    """Whatever single number each backward pass starts from."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._first: list[Any] = []
        self._last: Any = None

    def patch(self) -> None:
        autograd = self._trial.torch.autograd
        name = "_engine_run_backward" if hasattr(autograd, "_engine_run_backward") else "backward"
        self._trial.wrap(autograd, name, self._backward)
        if self._trial.order.other_masks:  # By then the weights are drawn, and no mask is.
            cuda, optimizer = self._trial.torch.cuda, self._trial.torch.optim.Optimizer
            self._trial.wrap(optimizer, "__init__", lambda *_: cuda.manual_seed(1))

    def _backward(self, args: tuple[Any, ...], _: object) -> None:
        trial = self._trial
        roots = list(tensors_in(trial.torch, args[:1]))
        if not trial.on_loop_thread() or not roots:
            return
        if trial.surveyor:
            trial.surveyor.backward()
        if trial.order.other_masks and self._last is None:
            cuda = trial.torch.cuda
            (cuda if cuda.is_initialized() else trial.torch.default_generator).manual_seed(1)
        if roots[0].numel() == 1:
            self._last = roots[0].detach()
            early = trial.stopwatch.step < CHECKED_STEPS and len(self._first) < CHECKED_BATCHES // 2
            if early and not trial.feeding.in_later_epoch():
                self._first.append(self._last.clone())

    def read(self, report: Report) -> None:
        report.losses = [float(loss) for loss in self._first]
        # Later losses are not seen, but one that is NaN gets into the weights.
        groups = getattr(self._trial.lean.optimizer, "param_groups", [])
        weights = [each for group in groups for each in group["params"]]
        last = [] if self._last is None else [self._last]
        report.finite = not any(each.isnan().any() for each in [*last, *weights])
        report.finite &= all(map(math.isfinite, report.losses))


def seed_everything(torch: Any) -> None:
    """A program that sets its own seed still has the last word."""
    _seed_host(torch, 0)
    torch.manual_seed(0)


@contextmanager
def seeded(torch: Any, key: object) -> Iterator[list[bool]]:
    """Draw from generators seeded by `key`. The list then says whether anything was drawn."""
    numpy, drew = sys.modules.get("numpy"), list[bool]()
    before = torch.get_rng_state(), random.getstate(), numpy and numpy.random.get_state()
    seed = zlib.crc32(repr(key).encode())
    _seed_host(torch, seed)
    untouched = _draw(torch)
    _seed_host(torch, seed)
    try:
        yield drew
        drew.append(_draw(torch) != untouched)
    finally:
        torch.set_rng_state(before[0])
        random.setstate(before[1])
        if numpy:
            numpy.random.set_state(before[2])


def tensors_in(torch: Any, batch: Any) -> Iterator[Any]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, (Mapping, tuple, list)):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(torch, item)


def checksum(torch: Any, batch: Any) -> int:
    samples = []
    for tensor in tensors_in(torch, batch):
        if tensor.layout == torch.strided and not tensor.is_nested:
            flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
            samples.append((tuple(tensor.shape), flat[:: len(flat) // _SAMPLED + 1].tolist()))
    return zlib.crc32(repr(samples).encode())


def _seed_host(torch: Any, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _draw(torch: Any) -> tuple[float, ...]:
    numpy = sys.modules.get("numpy")
    ours = float(torch.rand((), device="cpu")), random.random()
    return (*ours, numpy.random.random() if numpy else 0.0)
