"""Make runs do the same work whatever their speed, and note enough to tell whether they did."""

from __future__ import annotations

import gc
import importlib
import math
import random
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..loaders import Tracked
from ..messages import Order, Report, note
from ..runtime import Hook
from .feeding import Feeding
from .stopwatch import Stopwatch

#: Later losses drift apart even between identical runs on a GPU.
CHECKED_STEPS = 5
#: Where steps accumulate many batches. Seeding them takes time, so it soon ends.
_SEEDED = 24
_SAMPLED = 509  # values of a tensor; a prime, so as not to fall in step with its rows


class WorkNotes:
    """A loss is whatever single number a backward pass starts from."""

    def __init__(self, hook: Hook, order: Order, feeding: Feeding, stopwatch: Stopwatch) -> None:
        self._hook, self._torch, self._order = hook, hook.torch, order
        self._feeding, self._stopwatch = feeding, stopwatch
        self._first: list[Any] = []
        self._last: Any = None
        self._optimizer: Any = None

    def listen(self) -> None:
        hook, torch = self._hook, self._torch
        seed(torch, _SEEDED)
        hook.on_batch.append(self._batch)
        hook.on_backward.append(self._backward)
        hook.on_update.append(lambda optimizer: setattr(self, "_optimizer", optimizer))
        heed_dropout(hook, self._order)

    def read(self, report: Report) -> None:
        report.losses = [float(loss) for loss in self._first]
        report.facts.has_losses = bool(report.losses)
        # Later losses are not read, but one that is NaN gets into the weights.
        groups = getattr(self._optimizer, "param_groups", [])
        # Only this rank's part: the others are not here to join in a collective.
        weights = [getattr(w, "_local_tensor", w) for group in groups for w in group["params"]]
        last = [] if self._last is None else [self._last]
        report.finite = not any(each.isnan().any() for each in [*last, *weights])
        report.finite &= all(map(math.isfinite, report.losses))

    def _batch(self, known: Tracked, batch: Any) -> None:
        feed = self._feeding.of.get(known)
        if feed and feed.loader.epochs == 1 and len(feed.checksums) < CHECKED_STEPS:
            feed.checksums.append(checksum(self._torch, batch))
            sizes = (each.numel() * each.element_size() for each in tensors_in(self._torch, batch))
            feed.loader.batch_bytes = max(feed.loader.batch_bytes, sum(sizes))

    def _backward(self, roots: Any) -> None:
        torch, feed = self._torch, self._feeding.training
        if self._stopwatch.step >= CHECKED_STEPS and self._optimizer is not None:
            return
        root = next(tensors_in(torch, roots), None)
        if root is not None and root.numel() == 1:
            self._last = root.detach()
            early = self._stopwatch.step < CHECKED_STEPS and len(self._first) < _SEEDED // 2
            # Persistent workers shuffle later epochs differently.
            if early and not (feed and feed.loader.length and feed.fetched > feed.loader.length):
                self._first.append(self._last.clone())


def seed(torch: Any, batches: float) -> None:
    """The program, whose own seed still has the last word, and so many batches of each data set.

    Seeded by its indices, a batch is augmented the same in whichever process makes it.
    """
    _seed_host(torch, 0)
    torch.manual_seed(0)
    fetcher_type, made = torch.utils.data._utils.fetch._MapDatasetFetcher, Counter[int]()
    original = fetcher_type.fetch

    def fetch(fetcher: Any, indices: Any) -> Any:
        worker, before = torch.utils.data.get_worker_info(), made[id(fetcher.dataset)]
        if before * (worker.num_workers if worker else 1) >= batches:
            return original(fetcher, indices)
        made[id(fetcher.dataset)] += 1
        with seeded(torch, indices):
            return original(fetcher, indices)

    fetcher_type.fetch = fetch


@contextmanager
def seeded(torch: Any, key: object) -> Iterator[None]:
    numpy = sys.modules.get("numpy")
    before = torch.get_rng_state(), random.getstate(), numpy and numpy.random.get_state()
    seed = zlib.crc32(repr(key).encode())
    _seed_host(torch, seed)
    untouched = _draw(torch)
    _seed_host(torch, seed)
    try:
        yield
        if _draw(torch) != untouched:
            note("random", b"")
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
    plain = (t for t in tensors_in(torch, batch) if t.layout == torch.strided and not t.is_nested)
    return zlib.crc32(repr([(tuple(each.shape), sample(torch, each)) for each in plain]).encode())


def sample(torch: Any, tensor: Any) -> list[float]:
    flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    return list(flat[:: len(flat) // _SAMPLED + 1].tolist())


def heed_dropout(hook: Hook, order: Order) -> None:
    """Turn it off if the order says so, once the models exist."""
    if order.no_dropout:
        hook.on_optimizer.append(lambda _: _turn_dropout_off(hook.torch))


def _turn_dropout_off(torch: Any) -> None:
    """And have compiled code draw the other random numbers as eager code does."""
    config: Any = importlib.import_module("torch._inductor.config")
    config.fallback_random = True
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"):
        setattr(torch.nn.functional, name, lambda input, *_, **__: input)
    # Attention and recurrent layers pass a rate to their kernels.
    for module in (each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)):
        for name, value in list(vars(module).items()):
            is_rate = "drop" in name or (
                name == "p" and re.search("Drop|Depth", type(module).__name__)
            )
            if is_rate and isinstance(value, float):
                setattr(module, name, 0.0)


def _seed_host(torch: Any, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _draw(torch: Any) -> tuple[float, ...]:
    numpy = sys.modules.get("numpy")
    ours = float(torch.rand((), device="cpu")), random.random()
    return (*ours, numpy.random.random() if numpy else 0.0)
