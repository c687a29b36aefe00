"""Follow the DataLoaders: which one feeds the training, how it is set, and what it yields."""

from __future__ import annotations

import functools
import os
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .messages import Line, Loader, Report
from .repeatable import CHECKED_BATCHES, CHECKED_STEPS, checksum, seeded, tensors_in

if TYPE_CHECKING:
    from .trial import Trial

_MADE = struct.Struct(
    "qdd"
)  # a batch: its iterator's seed, when it was begun, and how long it took


@dataclass
class Feed:
    """The loaders of one line and data set. Some programs make a new one for each epoch."""

    loader: Loader
    seeds: set[int] = field(default_factory=set)  # by which its workers are known
    fetched: int = 0  # with gradients on, which leaves out validation
    checksums: list[int] = field(default_factory=list)
    dataset_state: object = None


class Feeding:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._feeds: dict[tuple[Line | None, int], Feed] = {}
        self._origins: dict[int, Loader] = {}  # by data set
        self._iterators: dict[int, Feed] = {}
        self._iterable_at: set[Line | None] = set()
        self._seeded: Counter[int] = Counter()
        self._fetching = False
        #: The one that has given the most batches to train on.
        self.training: Feed | None = None
        #: Spent by the loop on fetching, so far.
        self.seconds = 0.0

    def patch(self) -> None:
        trial = self._trial
        data = trial.torch.utils.data
        if trial.order.timed or trial.order.loader_line:
            trial.wrap(data.DataLoader, "__init__", self._create)
        if trial.order.timed:
            trial.wrap(data.DataLoader, "__iter__", self._start)
            trial.wrap(data.dataloader._BaseDataLoaderIter, "__init__", self._create_iterator)
            self._watch_batches(data.dataloader._BaseDataLoaderIter)
            self._watch_making(data._utils.fetch._MapDatasetFetcher)

    def in_later_epoch(self) -> bool:
        """Persistent workers shuffle later epochs differently, so only the first is compared."""
        feed = self.training
        return bool(feed and feed.loader.length and feed.fetched > feed.loader.length)

    def supply(self, *, since: float) -> float | None:
        """The batches per second that the workers make while none of them waits."""
        feed = self.training
        if feed is None or not feed.loader.workers or not os.path.exists(self._file("made")):
            return None
        with open(self._file("made"), "rb") as log:
            made = _MADE.iter_unpack(log.read())
        times = [took for seed, began, took in made if seed in feed.seeds and began > since]
        return feed.loader.workers * len(times) / sum(times) if times else None

    def read(self, report: Report) -> None:
        if feed := self.training:
            report.loader, report.batches = feed.loader, feed.checksums
            feed.loader.iterable |= feed.loader.line in self._iterable_at
            feed.loader.beside_iterable = bool(self._iterable_at)
            feed.loader.random = os.path.exists(self._file("random"))

    def _create(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        trial = self._trial
        dataset = args[1] if len(args) > 1 else kwargs.get("dataset")
        line, direct = trial.user_line()
        # accelerate and Lightning rebuild the user's loader around its data set.
        if direct or id(dataset) not in self._origins:
            callers = [trial.line(frame) for frame in trial.user_frames()[1:]]
            self._origins[id(dataset)] = Loader(line, direct, type(args[0]).__name__, callers)
        if isinstance(dataset, trial.torch.utils.data.IterableDataset):
            self._iterable_at.add(line)
        elif line and line == trial.order.loader_line:
            kwargs.update(trial.order.loader_arguments)

    def _feed(self, loader: Any) -> Feed:
        dataset = getattr(loader, "dataset", None)
        origin = self._origins.get(id(dataset)) or Loader(None, False, type(loader).__name__)
        return self._feeds.setdefault((origin.line, id(dataset)), Feed(origin))

    def _start(self, args: tuple[Any, ...], _: object) -> Any:
        if self._fetching or not self._trial.on_loop_thread():
            return None
        made, feed = args[0], self._feed(args[0])
        loader, dataset = feed.loader, made.dataset
        feed.loader.epochs += 1
        if feed is self.training:
            self._trial.stopwatch.begin_epoch()
        loader.workers, loader.prefetch = made.num_workers, made.prefetch_factor or 0
        loader.pinned, loader.persistent = bool(made.pin_memory), bool(made.persistent_workers)
        loader.iterable = isinstance(dataset, self._trial.torch.utils.data.IterableDataset)
        if self._trial.torch.is_grad_enabled():
            loader.iterated_at = self._trial.user_line()[0]
        with suppress(Exception):  # endless and unsized loaders refuse in many ways
            loader.length = len(made)
        state = _state(dataset)
        loader.changes |= hasattr(dataset, "set_epoch")
        loader.changes |= feed.loader.epochs > 1 and state != feed.dataset_state
        feed.dataset_state = state
        began = perf_counter()

        def started() -> None:
            self.seconds += perf_counter() - began

        return started

    def _create_iterator(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        feed = self._feed(args[1] if len(args) > 1 else kwargs["loader"])
        self._iterators[id(args[0])] = feed
        return lambda: feed.seeds.add(getattr(args[0], "_base_seed", -1))

    def _watch_batches(self, iterator_type: Any) -> None:
        trial, fetch = self._trial, iterator_type.__next__

        @functools.wraps(fetch)
        def __next__(iterator: Any) -> Any:
            if not trial.alive or self._fetching or not trial.on_loop_thread():
                return fetch(iterator)
            self._fetching, began = True, perf_counter()
            try:
                batch = fetch(iterator)
            finally:
                self._fetching = False
                self.seconds += perf_counter() - began
            trial.safely(self._fetched, self._iterators.get(id(iterator)), batch)
            return batch

        iterator_type.__next__ = __next__

    def only_timed(self, fetch: Any) -> Any:
        def __next__(iterator: Any) -> Any:
            began = perf_counter()
            batch = fetch(iterator)
            self.seconds += perf_counter() - began
            return batch

        return __next__

    def _fetched(self, feed: Feed | None, batch: Any) -> None:
        trial = self._trial
        if feed is None:
            return
        feed.fetched += trial.torch.is_grad_enabled()
        if feed.loader.epochs and feed.fetched > (self.training.fetched if self.training else -1):
            self.training = feed
        if trial.order.checked and feed.loader.epochs == 1 and len(feed.checksums) < CHECKED_STEPS:
            feed.checksums.append(checksum(trial.torch, batch))
            sizes = (each.numel() * each.element_size() for each in tensors_in(trial.torch, batch))
            feed.loader.batch_bytes = max(feed.loader.batch_bytes, sum(sizes))
        if trial.surveyor:
            trial.surveyor.batch(batch)

    def _watch_making(self, fetcher_type: Any) -> None:
        """This runs in the workers, which write no report."""
        torch, original = self._trial.torch, fetcher_type.fetch

        def make(fetcher: Any, indices: Any, makers: int) -> Any:
            self._seeded[id(fetcher.dataset)] += 1
            late = (self._seeded[id(fetcher.dataset)] - 1) * makers >= CHECKED_BATCHES
            if late or not self._trial.order.checked:
                return original(fetcher, indices)
            # Seeded by its indices, a batch is augmented the same in whichever process makes it.
            with seeded(torch, indices) as drew:
                batch = original(fetcher, indices)
            if any(drew):
                _append(self._file("random"), b"")
            return batch

        def fetch(fetcher: Any, indices: Any) -> Any:
            worker, began = torch.utils.data.get_worker_info(), perf_counter()
            batch = make(fetcher, indices, worker.num_workers if worker else 1)
            if worker:
                took = perf_counter() - began
                _append(self._file("made"), _MADE.pack(worker.seed - worker.id, began, took))
            return batch

        fetcher_type.fetch = fetch

    def _file(self, name: str) -> str:
        return os.path.join(self._trial.folder, name)


def _append(path: str, record: bytes) -> None:
    with suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(record)


def _state(dataset: Any) -> object:
    """Enough to notice a new size, epoch or transform, in a Subset's data set too."""
    values = getattr(dataset, "__dict__", {})
    plain = (int, float, str, type(None))
    own = {name: each if isinstance(each, plain) else id(each) for name, each in values.items()}
    return own, "dataset" in values and _state(values["dataset"])
