"""The hook with no profiler: it times some steps, reports, and waits to be ended."""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from dataclasses import asdict
from functools import cached_property
from typing import Any

from .. import edited, sources
from ..messages import Order, Report, run_file
from ..runtime import Hook
from .check import WorkNotes
from .facts import FactFinder
from .feeding import Feeding
from .inference import ModelCalls, OutputNotes
from .lines import LineFinder
from .stopwatch import Stopwatch

_PATIENCE_S = 30
_ARGUMENTS = [os.path.realpath(sys.argv[0]), *sys.argv[1:]]  # before the program moves
_LONGEST_PRELUDE_S = 60  # of steps without gradients, in a program that may yet train


class Trial:
    def __init__(self, hook: Hook, order: Order) -> None:
        trains = order.trains is not False
        self._hook, self._order, self._finder = hook, order, FactFinder(hook, trains=trains)
        self._report, self._feeding = Report(self._finder.facts), Feeding(hook)
        self.stopwatch = Stopwatch(hook, order, self._feeding, self._begin, self._finish)
        hook.count_steps(self.stopwatch, self._failed)
        self._check = WorkNotes(hook, order, self._feeding, self.stopwatch)
        self._lines = LineFinder(
            hook, self._finder.facts, lambda: self.stopwatch.step, trains=trains
        )
        self._calls = ModelCalls(hook, lambda: self._may_train)
        self._outputs = OutputNotes(hook, self._calls, lambda: self.stopwatch.step)
        self._began, self._rank, hook.hears_replays = 0.0, 0, True

    def listen(self) -> None:
        hook, cuda = self._hook, self._hook.torch.cuda
        hook.wrap(cuda.memory, "empty_cache", self._empty_cache, cuda)
        hook.wrap(hook.torch.nn.Module, "eval", self.stopwatch.evaluate)
        if self._order.checked:
            self._check.listen()
        self._feeding.time_workers()
        # Not without need: torch.compile would compile again once the listener stands aside.
        may_train = self._order.trains is None and sources.trains(hook.places, has_optimizer=False)
        if not (self._order.trains or may_train):
            self._calls.listen()
        if self._order.checked and self._order.trains is False:
            self._calls.on_call.append(self._outputs.note)
        if self._order.finds_lines:
            self._lines.listen()

    @cached_property
    def _may_train(self) -> bool:
        if self._order.trains is not None:
            return self._order.trains
        return bool(sources.trains(self._hook.places, self._hook.steps.has_optimizer))

    def _begin(self) -> None:
        self._rank, ranks = self._hook.rank()
        self._began, self._report.facts.ranks = time.monotonic(), ranks
        if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) < ranks:
            self._report.refusal = "Its ranks are on several hosts. Run it on one."
            self._finish()
        if self._order.finds_lines:
            self._lines.watch()

    def _finish(self, *, ended: bool = False) -> None:
        report, steps = self._report, self._hook.steps
        report.facts.trains = bool(steps.backwards or steps.updates)
        waits = self._order.trains or time.monotonic() - self._began < _LONGEST_PRELUDE_S
        if not (ended or report.refusal or report.facts.trains) and self._may_train and waits:
            return
        report.ended, self._hook.alive = ended, False
        try:
            if not report.refusal:
                self._read(report)
        except Exception as error:
            report.refusal = f"nsysan's timer failed in it: {error!r}"
        with open(draft := run_file(f"report.{os.getpid()}"), "w", encoding="utf-8") as file:
            json.dump(asdict(report), file)
        os.replace(draft, run_file(f"report-{self._rank}"))
        # Were this to exit, a script around it would go on. A rank goes on for the others' sake.
        if not ended and report.facts.ranks == 1:
            time.sleep(_PATIENCE_S)
            os._exit(1)

    def _read(self, report: Report) -> None:
        facts, cuda = self._finder.read(), self._hook.torch.cuda
        facts.one_gpu = cuda.device_count() < 2
        if cuda.is_initialized():
            facts.cuda, facts.ampere = True, cuda.get_device_capability() >= (8, 0)
            report.device, report.peak_bytes = cuda.get_device_name(), cuda.max_memory_allocated()
            facts.memory_bytes = cuda.get_device_properties(cuda.current_device()).total_memory
        report.host_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if not _ends_with_own_arguments(self._order.command):
            facts.switches, facts.counts, facts.words = [], [], {}
        for module in [getattr(each, "__dict__", {}) for each in [*sys.modules.values()]]:
            file = str(module.get("__file__"))
            if file.endswith(".py") and self._hook.places.is_users(file):
                facts.files.append(os.path.realpath(file))
                facts.packaged += facts.files[-1:] if module.get("__package__") else []
        report.edited = sorted(edited.loaded)
        for part in (self.stopwatch, self._feeding, self._check, self._lines):
            part.read(report)
        if not facts.trains:
            self._outputs.read(report)

    def _failed(self, error: Exception, function: str) -> None:
        self._report.refusal = f"nsysan's timer failed in it, in {function}: {error!r}"
        self._finish()

    def _empty_cache(self, *_: object) -> None:
        (line, direct), known = self._hook.places.user_line(), self._report.facts.cache_emptied
        if line and direct and self.stopwatch.timing and line not in known:
            known.append(line)


def _ends_with_own_arguments(command: list[str]) -> bool:
    """Else what is added to the command goes elsewhere, as to a shell script."""
    script, *arguments = _ARGUMENTS
    head, tail = command[: len(command) - len(arguments)], command[len(command) - len(arguments) :]
    same = bool(head) and os.path.basename(script) == os.path.basename(os.path.realpath(head[-1]))
    return tail == arguments and (same or head[-2:-1] == ["-m"])


def obey(hook: Hook, order: Order) -> None:
    """The part of an order that holds under a profiler too."""
    data, profiler = hook.torch.utils.data, hook.torch.cuda.profiler

    def switch_loader(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        dataset = args[1] if len(args) > 1 else kwargs.get("dataset")
        is_there = hook.places.user_line()[0] == tuple(order.loader_line or ())
        if is_there and not isinstance(dataset, data.IterableDataset):
            kwargs.update(order.loader_arguments)

    if order.loader_line:
        hook.wrap(data.DataLoader, "__init__", switch_loader)
    if not order.timed:  # The program's own capture could be of any length.
        profiler.start = profiler.stop = lambda: None
    if not order.timed and order.trains is False:
        ModelCalls(hook, lambda: False).listen()
