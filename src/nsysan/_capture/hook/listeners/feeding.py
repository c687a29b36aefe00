"""Learn which DataLoader feeds the training, how it is set, and how fast its workers are."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from ..facts import Line, LoaderFacts
from ..loaders import Tracked
from ..messages import Report, note, run_file
from ..places import line_of
from ..runtime import Hook
from . import datasets

_READ = 3  # batches
_MADE = struct.Struct("qdd")  # a batch: its iterator's seed, its start, and how long it took


@dataclass(eq=False)
class Feed:
    """The loaders of one line and data set. Some programs make a new one for each epoch."""

    loader: LoaderFacts
    seeds: set[int] = field(default_factory=set)  # by which its workers are known
    fetched: int = 0  # with gradients on, which leaves out validation
    checksums: list[int] = field(default_factory=list)
    dataset_state: object = None
    #: The data set, and its state before it was read. Only until the first batches are in.
    unread: tuple[Any, dict[str, object]] | None = None


class Feeding:
    def __init__(self, hook: Hook) -> None:
        self._hook, self._data = hook, hook.torch.utils.data
        self._feeds: dict[tuple[Line | None, int], Feed] = {}
        self._iterable_at: set[Line | None] = set()
        self.of: dict[Tracked, Feed] = {}
        #: The one that has given the most batches to train on.
        self.training: Feed | None = None
        hook.on_loader.append(self._create)
        hook.on_epoch.append(self._start)
        hook.on_iterator.append(self._create_iterator)
        hook.on_batch.append(self._fetched)

    def supply(self, *, since: float) -> float | None:
        """The batches per second that the workers make while none of them waits."""
        feed = self.training
        if feed is None or not feed.loader.num_workers or not os.path.exists(run_file("made")):
            return None
        with open(run_file("made"), "rb") as log:
            made = _MADE.iter_unpack(log.read())
        times = [took for seed, began, took in made if seed in feed.seeds and began > since]
        return feed.loader.num_workers * len(times) / sum(times) if times else None

    def read(self, report: Report) -> None:
        if feed := self.training:
            report.facts.loader, report.batches = feed.loader, feed.checksums
            feed.loader.iterable |= feed.loader.line in self._iterable_at
            feed.loader.random = os.path.exists(run_file("random"))

    def _create(self, known: Tracked, loader: Any, dataset: Any) -> None:
        places = self._hook.places
        line, direct = places.user_line(known.place) if known.place else (None, False)
        callers = list(map(line_of, places.user_frames()[1:]))
        made = Feed(LoaderFacts(line, direct, type(loader).__name__, callers))
        self.of[known] = self._feeds.setdefault((line, id(dataset)), made)
        if isinstance(dataset, self._data.IterableDataset):
            self._iterable_at.add(line)

    def _start(self, known: Tracked, made: Any) -> None:
        if known not in self.of:  # unpickled or copied
            self._create(known, made, made.dataset)
        feed, state = self.of[known], _state(made.dataset)
        loader = feed.loader
        loader.epochs += 1
        loader.num_workers = int(made.num_workers)
        loader.prefetch_factor = int(made.prefetch_factor or 0)
        loader.pin_memory = bool(made.pin_memory)
        loader.persistent_workers = bool(made.persistent_workers)
        loader.iterable = isinstance(made.dataset, self._data.IterableDataset)
        if self._hook.torch.is_grad_enabled() or not loader.iterated_at:
            loader.iterated_at = self._hook.places.user_line()[0]
        with suppress(Exception):  # endless and unsized loaders refuse in many ways
            loader.length, loader.samples = len(made), len(made.dataset)
            loader.batch_size = int(made.batch_sampler.batch_size)
            loader.stacks = made.collate_fn is self._data.default_collate
        inner = made.dataset
        while type(inner) is self._data.Subset:
            inner = inner.dataset
        home = getattr(getattr(type(inner), "__getitem__", None), "__module__", None)
        loader.image_folder = home == "torchvision.datasets.folder"
        loader.changes |= hasattr(made.dataset, "set_epoch")
        loader.changes |= loader.epochs > 1 and state != feed.dataset_state
        feed.dataset_state = state
        if loader.epochs == 1 and not loader.num_workers:
            loader.holds = datasets.held(inside := datasets.contents(made.dataset))
            feed.unread = made.dataset, datasets.state(inside)

    def _create_iterator(self, known: Tracked, iterator: Any) -> None:
        if feed := self.of.get(known):
            feed.seeds.add(getattr(iterator, "_base_seed", -1))

    def _fetched(self, known: Tracked, _: object) -> None:
        if feed := self.of.get(known):
            feed.fetched += self._hook.torch.is_grad_enabled()
            most = self.training.fetched if self.training else -1
            if feed.loader.epochs and feed.fetched > most:
                self.training = feed
            if feed.unread and known.fetched >= min(_READ, feed.loader.length or _READ):
                (dataset, before), feed.unread = feed.unread, None
                after = datasets.state(datasets.contents(dataset))
                if changed := [
                    name for name in before if after.get(name, before[name]) != before[name]
                ]:
                    feed.loader.holds = feed.loader.holds or f"state that changes, `{changed[0]}`"

    def time_workers(self) -> None:
        """This runs in the workers, which write no report."""
        fetcher_type = self._data._utils.fetch._MapDatasetFetcher
        original = fetcher_type.fetch

        def fetch(fetcher: Any, indices: Any) -> Any:
            began, batch = perf_counter(), original(fetcher, indices)
            if worker := self._data.get_worker_info():
                note("made", _MADE.pack(worker.seed - worker.id, began, perf_counter() - began))
            return batch

        fetcher_type.fetch = fetch


def _state(dataset: Any) -> object:
    """Enough to notice a new size, epoch or transform, in a Subset's data set too."""
    values = getattr(dataset, "__dict__", {})
    plain = (int, float, str, type(None))
    own = {name: each if isinstance(each, plain) else id(each) for name, each in values.items()}
    return own, "dataset" in values and _state(values["dataset"])
