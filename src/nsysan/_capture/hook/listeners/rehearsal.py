"""Cut the loaders short, and note all that a patch could change, until the program ends."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any

from ..loaders import Tracked
from ..messages import Order, run_file
from ..reached import record
from ..runtime import Hook
from ..steps import StepListener
from .check import checksum, heed_dropout, seed, seeded
from .validation import IdleGradients

_VALIDATED = 3  # batches of each pass without gradients
_MOST_EPOCHS = 20  # of a loop that could not be cut
_WEIGHTS, _VALUES = 50, 1000


class Rehearsal(StepListener):
    def __init__(self, hook: Hook, order: Order) -> None:
        self._hook, self._torch, self._order = hook, hook.torch, order
        self._again = " on a second start" * os.path.exists(run_file("again"))
        self._has_loaded = False
        self._counts: Counter[object] = Counter()
        self._before: dict[int, Any] = {}
        self._loaders: dict[Tracked, int] = {}
        hook.hears_replays = True
        hook.count_steps(self, lambda error, _: self._give_up(f"nsysan's hook failed: {error!r}"))

    def listen(self) -> None:
        hook, torch = self._hook, self._torch
        seed(torch, math.inf)
        heed_dropout(hook, self._order)
        hook.on_epoch.append(self._epoch)
        hook.on_batch.append(self._batch)
        hook.on_backward.append(self._backward)
        hook.on_update.append(self._update)
        hook.wrap(torch.serialization, "save", self._save, torch)
        if self._order.traced:
            IdleGradients(hook).listen()
        if self._again:
            hook.wrap(torch.serialization, "load", self._load, torch)
            hook.wrap(torch.optim.Optimizer, "load_state_dict", self._load)
        self._shuffle_alike(torch.utils.data.RandomSampler)
        self._shuffle_alike(torch.utils.data.SubsetRandomSampler)
        self._shuffle_alike(torch.utils.data.WeightedRandomSampler)
        self._cut(torch.utils.data.dataloader._BaseDataLoaderIter)

    def patch_safetensors(self, module: ModuleType) -> None:
        self._hook.wrap(module, "save_file", self._save)

    def _note(self, aspect: str, what: str, value: object) -> None:
        self._counts[what] += 1
        rank, ranks = self._hook.rank()
        where = f" of rank {rank}" * (ranks > 1) + self._again
        record(aspect, f"{what} {self._counts[what]}{where}", value)

    def _give_up(self, why: str) -> None:
        record("end", "given up", why)
        os._exit(0)

    def _epoch(self, loader: Tracked, _: object) -> None:
        # By their first use, as a fix may put another loader in the place of one.
        self._loaders.setdefault(loader, len(self._loaders) + 1)
        self._counts[loader] += 1
        if self._counts[loader] > _MOST_EPOCHS and self._torch.is_grad_enabled():
            self._give_up(f"was ended after {_MOST_EPOCHS} epochs.")

    def _batch(self, loader: Tracked, batch: Any) -> None:
        what = f"DataLoader {self._loaders.get(loader)}, epoch {self._counts[loader]}, batch"
        self._note("samples", what, checksum(self._torch, batch))

    def _backward(self, roots: Any) -> None:
        root = next(iter(roots[0])) if isinstance(roots[0], (tuple, list)) else roots[0]
        if self._torch.is_tensor(root) and root.numel() == 1:
            self._note("losses", "loss", float(root.detach()))

    def _update(self, optimizer: Any) -> None:
        if self._again and not (self._has_loaded or self._hook.has_ranks()):
            os._exit(0)  # It has not resumed, and would only repeat itself.
        groups = optimizer.param_groups
        self._note("rates", "update", [f"{float(each.get('lr') or 0):.5g}" for each in groups])
        weights = islice((each for group in groups for each in group["params"]), _WEIGHTS)
        now = self._torch.cat([w.detach().flatten()[:_VALUES].float().cpu() for w in weights])
        before, self._before[id(optimizer)] = self._before.get(id(optimizer)), now
        if before is not None and before.shape == now.shape:
            self._note("updates", "change", float((now - before).norm()))

    def _save(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        saved = args[0] if args else kwargs.get("obj", kwargs.get("tensors"))
        self._note("saves", "save", sorted(self._layout("", saved)))

    def _load(self, *_: object) -> None:
        self._has_loaded = True
        record("end", "resumed", True)

    def _layout(self, name: str, value: Any) -> Iterator[str]:
        if isinstance(value, self._torch.nn.Module):
            value = value.state_dict()
        if self._torch.is_tensor(value):
            yield f"{name} {value.dtype} {tuple(value.shape)}"
        elif isinstance(value, (Mapping, list, tuple)):
            for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._layout(f"{name}[{key!r}]", each)

    def _shuffle_alike(self, sampler_type: Any) -> None:
        """Persistent workers draw one number fewer in each epoch, which would change the order."""
        original = sampler_type.__iter__

        def __iter__(sampler: Any) -> Iterator[Any]:
            self._counts[key := ("shuffles", len(sampler))] += 1
            own, sampler.generator = sampler.generator, None
            with seeded(self._torch, self._counts[key]):
                first = [*islice(rest := original(sampler), 1)]
            sampler.generator = own
            yield from first
            yield from rest

        sampler_type.__iter__ = __iter__

    def _cut(self, iterator_type: Any) -> None:
        """Not before there is an optimizer: a first pass may prepare what the training needs."""
        original, hook = iterator_type.__next__, self._hook

        def __next__(iterator: Any) -> Any:
            most = self._order.rehearsed if self._torch.is_grad_enabled() else _VALIDATED
            has_begun = hook.steps.has_optimizer or not self._order.awaits_optimizer
            if hook.alive and has_begun and iterator._num_yielded >= most:
                raise StopIteration
            return original(iterator)

        iterator_type.__next__ = __next__
