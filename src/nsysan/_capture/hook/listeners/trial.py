"""The hook with no profiler: it times some steps, reports, and waits to be ended."""

from __future__ import annotations

import json
import os
import sys
import time
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from .. import edited
from ..messages import Order, Report, run_file
from ..runtime import Hook
from .check import WorkNotes
from .facts import FactFinder
from .feeding import Feeding
from .lines import LineFinder
from .stopwatch import Stopwatch

_PATIENCE_S = 30


class Trial:
    def __init__(self, hook: Hook, order: Order) -> None:
        self._hook, self._order, self._finder = hook, order, FactFinder(hook)
        self._report, self._feeding = Report(self._finder.facts), Feeding(hook)
        self.stopwatch = Stopwatch(hook, order, self._feeding, self._begin, self._finish)
        hook.count_steps(self.stopwatch, self._failed)
        self._check = WorkNotes(hook, order, self._feeding, self.stopwatch)
        self._lines = LineFinder(hook, self._finder.facts)

    def listen(self) -> None:
        hook, cuda = self._hook, self._hook.torch.cuda
        hook.wrap(cuda.memory, "empty_cache", self._empty_cache, cuda)
        hook.wrap(hook.torch.nn.Module, "eval", self.stopwatch.evaluate)
        if self._order.checked:
            self._check.listen()
        self._feeding.time_workers()
        if self._order.finds_lines:
            self._lines.listen()

    def _begin(self) -> None:
        if self._hook.has_ranks():
            self._report.refusal = "It has several ranks, and tune times a single process."
            self._finish()
        if self._order.finds_lines:
            self._lines.watch()

    def _finish(self, *, ended: bool = False) -> None:
        report, self._hook.alive = self._report, False
        report.ended = ended
        try:
            if not report.refusal:
                self._read(report)
        except Exception as error:
            report.refusal = f"nsysan's timer failed in it: {error!r}"
        with open(draft := run_file(f"report.{os.getpid()}"), "w", encoding="utf-8") as file:
            json.dump(asdict(report), file)
        os.replace(draft, run_file("report"))
        if not ended:  # Were this to exit, a script around it would go on to its next command.
            time.sleep(_PATIENCE_S)
            os._exit(1)

    def _read(self, report: Report) -> None:
        facts, cuda = self._finder.read(), self._hook.torch.cuda
        if cuda.is_initialized():
            facts.cuda, facts.ampere = True, cuda.get_device_capability() >= (8, 0)
            report.device = cuda.get_device_name()
        with open("/proc/self/cmdline", "rb") as file:
            if os.fsdecode(file.read()).split("\0")[1:-1] != self._order.command[1:]:
                facts.switches, facts.counts = (
                    [],
                    [],
                )  # What is added to the command goes elsewhere.
        files = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
        own = (file for file in map(str, files) if self._hook.places.is_users(file))
        facts.files = [os.path.realpath(file) for file in own if file.endswith(".py")]
        facts.has_nsysan, report.edited = find_spec("nsysan") is not None, sorted(edited.loaded)
        for part in (self.stopwatch, self._feeding, self._check, self._lines):
            part.read(report)

    def _failed(self, error: Exception, function: str) -> None:
        self._report.refusal = f"nsysan's timer failed in it, in {function}: {error!r}"
        self._finish()

    def _empty_cache(self, *_: object) -> None:
        (line, direct), known = self._hook.places.user_line(), self._report.facts.cache_emptied
        if line and direct and self.stopwatch.timing and line not in known:
            known.append(line)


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
