"""Learn a job's memory and useful work from its warm-up. Nothing of it stays for a timed step.

step   0 1      2        3        4       ... | timed
       history  census   layers   passes
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any
from weakref import WeakValueDictionary

from ..marks import event
from ..probe import allocator, tokens
from ..probe.census import Census
from ..probe.layers import Layers, Passes, Prompts
from ..probe.record import Probe
from ..probe.watch import COMPILING, TOO_LONG, Watch, failure
from ..runtime import Hook

CENSUS_STEP = 2
_MOST_CALLS, _MOST_NAMES = 100_000, 200
_LEAST_READINGS = 4
_PATIENCE_S, _SLOWDOWN = 10, 5  # a watch lasts so long, and so many usual steps, at most
_SHORT = "There was no step of a warm-up to probe."
_UNRECORDED = "The warm-up was not recorded."
_COMPILED = "The program uses torch.compile, which marks in its modules would set off again."


class WorkFinder:
    def __init__(self, hook: Hook, warmup: int) -> None:
        """A `warmup` of 0 leaves only the allocator's totals."""
        self._hook, self._torch, self.warmup = hook, hook.torch, warmup
        self._history = allocator.History(hook)
        self._optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._watch: Watch | None = None
        self._census: Census | None = None
        self._prompts: Prompts | None = None
        self._began = self._last_step_s = 0.0
        self.restart()
        hook.on_optimizer.append(lambda optimizer: self._try(self._optimizer, optimizer))
        # A forked worker would go on filling the profiler's list for good.
        os.register_at_fork(
            before=lambda: self._tell_census(Census.pause),
            after_in_parent=lambda: self._tell_census(Census.resume),
            after_in_child=lambda: self._watch.close() if self._watch else None,
        )

    @property
    def _census_step(self) -> int:
        return min(CENSUS_STEP, self.warmup - 1)

    def restart(self) -> None:
        self._try(self._close)
        self._probe = Probe(unknown={"flops_per_step": _SHORT, "modules": _SHORT})
        self._readings: dict[int, allocator.Reading] = {}
        self._before: dict[int, allocator.Block] | None = None
        #: The batches of text of each whole step, and of this one; the loaders that feed them.
        self._texts: list[list[tokens.TextBatch]] = []
        self._text: list[tokens.TextBatch] = []
        self._feeding: set[int] = set()
        self._next: list[tuple[type[Watch], type | None]] = []
        self._stopped, self._census = self._census_step < 1, None

    def begin(self, n: int, *, recorded: bool) -> None:
        """Of the warm-up, or the first step after it."""
        self._try(self._read, n)
        if n >= self.warmup:
            self.stop()
        if not self._stopped:
            self._try(self._begin, n, recorded)

    def end(self) -> None:
        """Of a step of the warm-up."""
        if not self._stopped:
            self._texts.append(self._text)
            self._last_step_s = time.monotonic() - self._began
            self._try(self._finish)

    def generator_loaded(self, module: Any) -> None:
        """A program that only calls `generate` has no steps, and so no warm-up."""
        if not (self._stopped or self._began):
            with suppress(Exception):
                self._prompts = Prompts(self._hook, module.GenerationMixin)

    def compiler_loaded(self) -> None:
        if self._watch:
            self._try(self._watch.spoil, COMPILING)

    def stop(self) -> None:
        self._stopped = True
        self._try(self._close)
        self._try(self._history.stop)
        self._listen(False)

    def sum_up(self, n: int | None) -> None:
        """`n`: the step that would come next, if this is between two."""
        self._try(self._fetched_tokens)
        self._try(self._totals, n)
        self._try(lambda: self._hook.marks.mark(event("probe", **asdict(self._probe))))

    def out_of_memory(self) -> str | None:
        """What held it, if that is what the program died of. Its traceback still does."""
        with suppress(Exception):
            if type(getattr(sys, "last_value", None)).__name__ == "OutOfMemoryError":
                return self._holders()
        return None

    def _try(self, function: Callable[..., object], *args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            with suppress(Exception):
                self._spoiled(failure(error))
                self._close()

    def _spoiled(self, reason: str) -> None:
        if isinstance(self._watch, Layers):
            self._probe.unknown["modules"] = reason
        elif self._watch is self._census and self._census and self._probe.flops is None:
            self._probe.unknown["flops_per_step"] = reason

    def _close(self) -> None:
        watch, self._watch = self._watch, None
        # The profiler of a closed census may have had to wait for its thread.
        for each in filter(None, (watch, self._census, self._prompts)):
            each.close()
        if isinstance(watch, Census):
            self._before = None
            self._history.stop()

    def _listen(self, on: bool) -> None:
        """New lists, since this may be called from a loop over the old ones."""
        hook = self._hook
        hook.on_batch = [each for each in hook.on_batch if each != self._batch] + [self._batch] * on
        hook.on_update = [e for e in hook.on_update if e != self._update] + [self._update] * on

    def _tell_census(self, act: Callable[[Census], None]) -> None:
        if self._census:
            self._try(act, self._census)

    def _optimizer(self, optimizer: object) -> None:
        self._optimizers[id(optimizer)] = optimizer
        if not (self._stopped or self._history.on or self._readings):
            self._history.start()  # Most jobs that run out of memory do so in their first step.

    def _begin(self, n: int, recorded: bool) -> None:
        self._listen(True)
        self._close()
        self._text, self._began = [], time.monotonic()
        self._updates, self._backwards = self._hook.steps.updates, self._hook.steps.backwards
        cuda = self._torch.cuda
        if cuda.is_initialized() and cuda.is_current_stream_capturing():
            return
        if n < self._census_step:
            self._try(self._history.start)
        elif n == self._census_step:
            self._open_census(n)
        elif recorded and self._next:
            kind, owner = self._next.pop(0)
            self._watch = kind(self._hook)
            self._watch.open(owner)
        if self._watch:
            self._watch.end_after(_PATIENCE_S + _SLOWDOWN * self._last_step_s)

    def _open_census(self, n: int) -> None:
        census = Census(self._hook)
        now, earlier = self._readings.get(n), self._readings.get(n - 1)
        if now and earlier and now.allocations - earlier.allocations > allocator.MOST_ENTRIES / 4:
            census.give_up(TOO_LONG)
        else:
            self._try(self._open_history)
        self._watch = self._census = census
        for optimizer in self._optimizers.values():
            census.note_gradients(optimizer, updated=False)
        census.open()

    def _open_history(self) -> None:
        self._history.start(allocator.MOST_ENTRIES)
        if self._history.on and (reading := allocator.read(self._torch)):
            self._before = self._history.snapshot(reading.device)[0]

    def _batch(self, loader: Any, batch: object) -> None:
        if self._hook.steps.updates > self._updates and loader.number not in self._feeding:
            self._try(self._finish)  # This is validation, which few steps have.
        else:
            self._feeding.add(loader.number)
            self._try(self._count_tokens, batch)

    def _count_tokens(self, batch: object) -> None:
        named = batch if isinstance(batch, Mapping) else {}
        if (ids := tokens.find_ids(self._torch, (), named)) is not None and not ids.is_cuda:
            self._text.append(tokens.count(self._torch, ids, named))

    def _update(self, optimizer: object) -> None:
        if self._census and self._census.alive:
            self._tell_census(lambda census: census.note_gradients(optimizer, updated=True))

    def _finish(self) -> None:
        probe, watch = self._probe, self._watch
        if watch:
            watch.close()
        if isinstance(watch, Census):
            opaque = watch.compiled or watch.spoiled == COMPILING
            marked = watch.calls <= _MOST_CALLS and not opaque
            probe.unknown["modules"] = _UNRECORDED if marked else _COMPILED if opaque else TOO_LONG
            self._next = [(Layers, None)] * marked
            if watch.reader and watch.decoding.passes > 1:
                self._next.append((Passes, watch.reader[1]))
        if watch and watch.spoiled:
            self._spoiled(watch.spoiled)
        elif isinstance(watch, Census):
            self._close_census(watch)
        elif isinstance(watch, Layers):
            del probe.unknown["modules"]
            probe.repeats = dict(watch.names.repeats.most_common(_MOST_NAMES))
        self._close()

    def _close_census(self, census: Census) -> None:
        probe = self._probe
        del probe.unknown["flops_per_step"]
        casts = census.sum_up(probe, list(self._optimizers.values()))
        reading, before = allocator.read(self._torch), self._before
        if not (before and reading and self._history.on) or census.graphed:
            return
        entries = self._history.snapshot(reading.device)[1]
        if 1 < len(entries) < allocator.MOST_ENTRIES:
            places, passes = self._hook.places, max(self._hook.steps.backwards - self._backwards, 1)
            again = allocator.replay(probe, before, entries, census.gradients, casts, places)
            probe.spared = again * census.checkpoints // passes or None

    def _read(self, n: int) -> None:
        if reading := allocator.read(self._torch):
            self._readings[n] = reading

    def _fetched_tokens(self) -> None:
        """They tell more than one step's, unless only the model knows which are padding."""
        probe, census = self._probe, self._census
        steps = self._texts[1:]  # The first also fetches what a prefetcher holds ready.
        if fetched := [batch for step in steps for batch in step]:
            generated = census.decoding.tokens if census else 0
            text = tokens.each_step(fetched, len(steps), generated)
            if text.tokens is not None or not (probe.text and probe.text.tokens):
                probe.text = text
            if census and not generated:
                probe.usual_size = tokens.usual_size(fetched, census.batches)

    def _totals(self, n: int | None) -> None:
        probe, cuda = self._probe, self._torch.cuda
        if (last := allocator.read(self._torch)) is None:
            return
        readings, in_step = [*self._readings.values(), last], max(probe.over_step or [0])
        probe.peak = max(in_step, *(each.peak for each in readings))  # The job may reset it.
        probe.reserved = max(each.reserved for each in readings)
        if last.peak > self._readings.get(self._census_step + 1, last).peak:
            probe.beyond = probe.peak - in_step
        held = [(at, each.now) for at, each in self._readings.items() if at >= self._census_step]
        if n is not None and len(held := [*held, (n, last.now)]) >= _LEAST_READINGS:
            # Only what grows at every step: batches of many sizes go up and down.
            grows = all(a[1] < b[1] for a, b in zip(held, held[1:]))  # noqa: RUF007, B905
            probe.growth = grows * (last.now - held[-2][1]) // (n - held[-2][0])
        if not cuda.is_current_stream_capturing():
            free, probe.total = cuda.mem_get_info(last.device)
            share = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1)(last.device)
            probe.room = min(free + cuda.memory_reserved(last.device), int(share * probe.total))

    def _holders(self) -> str | None:
        if (reading := allocator.read(self._torch)) is None:
            return None
        blocks = self._history.snapshot(reading.device)[0].values()
        lines, lead = allocator.by_line(blocks, self._hook.places), "These lines held most"
        if not self._history.on and self._probe.lines:
            lines, lead = self._probe.lines, f"{lead} at the peak of step {self._census_step}"
        held = "; ".join(
            f"{_size(each.bytes)} at {each.location}" + (f" (via {each.via})" if each.via else "")
            for each in lines[:5]
        )
        message = f"The job ran out of GPU memory, while tensors held {_size(reading.now)}."
        return message + f" {lead}: {held}." * bool(held)


def _size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
