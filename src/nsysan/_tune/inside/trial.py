"""The hook with no profiler: it counts steps, times some, reports, and waits to be ended."""

from __future__ import annotations

import atexit
import os
import sys
import time
import traceback
from collections.abc import Callable
from threading import main_thread
from types import FrameType
from typing import Any

from ..._capture.hook import loaders, training
from ..._capture.hook.places import USER, Places
from ..._capture.hook.runtime import Hook
from ..._capture.hook.steps import StepCounter
from . import messages, overlay
from .feeding import Feeding
from .lean import Lean
from .messages import Line, Order, Report
from .repeatable import Losses, seed_everything
from .stopwatch import Stopwatch
from .survey import Surveyor

_HERE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_PATIENCE_S = 30
_SEVERAL = "It has several ranks, and tune times a single process."


class Trial(Hook):
    def __init__(self, torch: Any, order: Order, folder: str) -> None:
        self.torch, self.order, self.folder = torch, order, folder
        self.alive = True
        self.places = Places(os.getcwd())
        self.report = Report()
        self.stopwatch = Stopwatch(self)
        self.capture = self.stopwatch  # type: ignore[assignment]
        self.steps = StepCounter(self.stopwatch)
        self._thread = main_thread().ident
        self.is_compiling = getattr(
            getattr(torch, "compiler", None), "is_dynamo_compiling", None
        ) or getattr(torch._utils, "is_compiling", bool)
        self.feeding = Feeding(self)
        self.losses = Losses(self)
        self.lean = Lean(self)
        self.surveyor = Surveyor(self) if order.surveyed else None

    def attach(self) -> None:
        self.safely(self._patch)

    def _patch(self) -> None:
        os.register_at_fork(after_in_child=self.forked)
        self.feeding.patch()
        if not self.order.timed:  # The program's own capture could be of any length.
            profiler = self.torch.cuda.profiler
            profiler.start = profiler.stop = lambda: None
            return
        loaders.patch(self)
        training.patch(self)
        self.wrap(self.torch.cuda.memory, "empty_cache", self._empty_cache, self.torch.cuda)
        self.wrap(self.torch.nn.Module, "eval", self.stopwatch.evaluate)
        if self.order.checked:
            seed_everything(self.torch)
            self.losses.patch()
        if self.surveyor:
            self.surveyor.patch()
        self.lean.patch()
        atexit.register(self.safely, self.steps.exit)

    def begin(self) -> None:
        """The first step begins."""
        distributed = self.torch.distributed
        joined = distributed.is_available() and distributed.is_initialized()
        if joined and distributed.get_world_size() > 1:
            self.report.refusal = _SEVERAL
            self.finish()
        if self.surveyor:
            self.surveyor.watch()

    def finish(self, *, wait: bool = True) -> None:
        report, cuda = self.report, self.torch.cuda
        self.alive = False
        if not report.refusal:
            try:
                report.cuda = cuda.is_initialized()
                report.device = cuda.get_device_name() if report.cuda else "CPU"
                self.stopwatch.read(report)
                self.feeding.read(report)
                self.losses.read(report)
                report.edited = sorted(overlay.loaded)
                report.survey = self.surveyor.read(report) if self.surveyor else None
            except Exception:
                report.refusal = _own_fault()
        messages.write(self.folder, "report", report)
        if wait:  # Were this to exit, a script around it would go on to its next command.
            time.sleep(_PATIENCE_S)
            os._exit(1)

    def fail(self, error: Exception, function: Callable[..., object]) -> None:
        self.report.refusal = _own_fault()
        self.finish(wait=self.order.timed)

    def user_frames(self) -> list[FrameType]:
        """Innermost first."""
        return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if self._is_user(frame)]

    def user_line(self) -> tuple[Line | None, bool]:
        """The nearest line of the user's, and whether it made the call with no library between."""
        frames, place = self.user_frames(), self.places.here(self._outside())
        if not frames:
            return None, False
        return self.line(frames[0]), place.via is None

    def line(self, frame: FrameType) -> Line:
        return Line(os.path.realpath(frame.f_code.co_filename), frame.f_lineno or 0)

    def _outside(self) -> FrameType:
        frame = sys._getframe()
        while frame.f_back and (
            frame.f_code.co_filename.startswith(_HERE)
            or "_nsysan_" in frame.f_code.co_filename  # the hook's wrappers
        ):
            frame = frame.f_back
        return frame

    def _is_user(self, frame: FrameType) -> bool:
        path = frame.f_code.co_filename
        return not path.startswith((_HERE, "<")) and self.places.owner(path) == USER

    def _empty_cache(self, *_: object) -> None:
        line, direct = self.user_line()
        known = self.report.cache_emptied
        if line and direct and self.stopwatch.timing and line not in known:
            known.append(line)


def _own_fault() -> str:
    return f"nsysan's timer failed in it: {traceback.format_exc().strip().splitlines()[-1]}"
