"""Decide where steps begin.

In training a step is one update of the weights with all its batches, validation included:

    fetch backward fetch backward update | fetch backward fetch backward update | fetch
    ^ the first fetch from a training loader after an update begins a step

Without a DataLoader it runs from one update to the next; without an optimizer, from one fetch to
the next, as also while an optimizer is not stepped. A program that names its steps in NVTX
ranges is taken at its word.
"""

from __future__ import annotations

_LEARNING = 2
# After this many backward passes without an update, the weights may be updated by hand.
_MOST_ACCUMULATED = 8
_MOST_GROUPS = 256


class StepListener:
    def restart(self) -> None: ...
    def begin(self, n: int, source: str) -> None: ...
    def end(self, n: int) -> None: ...
    def exit(self, complete: int, *, cut: bool) -> None: ...

    def is_last(self, n: int) -> bool:
        return False

    def accepts_own_ranges(self, n: int) -> bool:
        return False


class StepCounter:
    def __init__(self, listener: StepListener) -> None:
        self._listener = listener
        self.source = "dataloader"
        self.has_optimizer = False
        self.backwards = self.updates = self._idle_fetches = 0
        self._training = False
        #: Whether batches are being counted in a loop that seemed to train, until it updates.
        self.provisional = False
        self._repeatable: tuple[int | None, int] = (None, 0)  # an optimizer, and how often
        self._n = -1
        self._open = False
        self._stepped: set[int] = set()  # optimizers, since this step began
        self._anchor: int | None = None
        self._last_loader: int | None = None
        self._training_loaders: set[int] = set()
        self._strange_fetch = False
        self._family: str | None = None
        #: An optimizer that stepped inside torch.compile, where nothing but this store can run.
        self.compiled: object | None = None

    def catch_up(self) -> None:
        optimizer, self.compiled = self.compiled, None
        if optimizer is not None:
            self.gradients_changed()  # perhaps in the same graph
            self.update(id(optimizer))

    def fetch(self, loader: int, *, batch: bool, grad: bool) -> None:
        """About to ask a loader for a batch or, with `batch` false, to start its epoch."""
        self.catch_up()
        self._last_loader, self._repeatable = loader, (None, 0)
        if self.source != "dataloader":
            return
        if self._training and batch and not self.updates:
            self._idle_fetches += 1
            if self._idle_fetches > _MOST_ACCUMULATED and not self.backwards:
                self._count_batches()  # an evaluation without `no_grad` around its loop
        elif not self._training:
            if batch and grad and self._may_train():
                self._train()
            elif batch:
                self._begin()
        elif self._stepped and loader in self._training_loaders:
            self._begin()
        elif self._stepped:
            self._strange_fetch = True
            if self._listener.is_last(self._n):
                self._end()

    def exhausted(self, loader: int, *, unused: int) -> None:
        """About to ask a loader that has no more. A prefetcher may still hold `unused` batches."""
        self.catch_up()
        if self.source != "dataloader":
            return
        if not self._training:
            self._end()
        elif self._stepped and loader in self._training_loaders:
            if unused > 0:
                self._begin()
            else:
                self._end()

    def backward(self) -> None:
        self.catch_up()
        self.backwards += 1
        self.gradients_changed()
        if self.source == "ranges":
            return
        if not self._training and self._may_train():
            self._train()
        elif self._never_updates():
            self._count_batches()
        elif self.provisional and self._last_loader is None:
            self._begin()
        elif self.source == "dataloader" and self._stepped and self._strange_fetch:
            self._begin()  # late: that was a new training loader, not validation
        if self._last_loader is not None:
            self._training_loaders.add(self._last_loader)

    def gradients_changed(self) -> None:
        self._repeatable = (None, _MOST_GROUPS)

    def update(self, optimizer: int) -> None:
        self.catch_up()
        self.updates += 1
        if self.source == "ranges":
            return
        latest, left = self._repeatable
        self._repeatable = (optimizer, max(left - 1, 0))
        if latest == optimizer and left:  # DeepSpeed steps once for each group of parameters.
            return
        if not self._training:
            self._train()
        if self._last_loader is None:
            self.source = "optimizer"
        else:
            self._training_loaders.add(self._last_loader)
        again = optimizer in self._stepped
        if self.source == "dataloader" and again:
            self._begin()  # No fetch came between the two updates. Keep the count right.
            if self._n <= _LEARNING:
                self.source = "optimizer"
        if self.source == "optimizer" and (again or self._anchor in (None, optimizer)):
            self._anchor = optimizer
            self._begin()
        else:
            self._stepped.add(optimizer)

    def own_range(self, family: str) -> None:
        """About to open one of the program's ranges named like `Batch 7`."""
        if self._family is None and self._listener.accepts_own_ranges(self._n):
            self._family, self.source, self.provisional = family, "ranges", False
            self._restart()
        if family == self._family:
            self._begin()

    def exit(self) -> None:
        self.catch_up()
        # Neither a step without an update nor the program's wind-down belongs to the loop.
        cut = self._open and self._training and self.source != "ranges"
        self._listener.exit(self._n - (cut and not self._stepped), cut=cut)

    def _train(self) -> None:
        """Whatever was counted so far came before the training."""
        self._training, self.provisional = True, False
        self._restart()
        self._begin()

    def _may_train(self) -> bool:
        return self.has_optimizer and not self.provisional

    def _never_updates(self) -> bool:
        if self.provisional or self.updates or not (self._training or self._last_loader is None):
            return False
        return self.backwards > _MOST_ACCUMULATED

    def _count_batches(self) -> None:
        self._training, self.provisional = False, True
        self._restart()
        self._begin()

    def _restart(self) -> None:
        self._listener.restart()
        self._n, self._open = -1, False

    def _begin(self) -> None:
        self._end()
        self._n += 1
        self._open, self._strange_fetch = True, False
        self._stepped.clear()
        self._listener.begin(self._n, self.source)

    def _end(self) -> None:
        if self._open:
            self._open = False
            self._listener.end(self._n)
