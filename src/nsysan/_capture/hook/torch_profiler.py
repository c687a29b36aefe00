"""Record with PyTorch Profiler, where there is no nsys. Each process writes its own trace."""

from __future__ import annotations

import itertools
import os
import time
import warnings
from collections import defaultdict
from threading import get_ident
from typing import Any
from urllib.parse import quote

from . import ranges
from .marks import DOMAIN, Event, MarkWriter, text_of
from .state import StateFile

_PATIENCE_S = 10
_IN_THE_WAY = "The program runs PyTorch Profiler itself, so nsysan's stands aside. Use nsys."


class Annotations(MarkWriter):
    """The marks as `record_function` ranges. Kineto does not escape their names."""

    def __init__(self, torch: Any) -> None:
        self._enter = torch.autograd._record_function_with_args_enter
        self._exit = torch.autograd._record_function_with_args_exit
        self._names: dict[bytes, str] = {}
        self._numbers = itertools.count()
        self._open: dict[int, object] = {}
        self._stacks: dict[int, list[int]] = defaultdict(list)
        self.recording = False

    def mark(self, event: Event) -> None:
        if self.recording:
            self._exit(self._enter(f"{DOMAIN}! {self._quoted(event)}"))

    def start(self, event: Event) -> Any:
        number = next(self._numbers)
        if self.recording:
            self._open[number] = self._enter(f"{DOMAIN} {self._quoted(event)}")
        return number

    def end(self, number: Any) -> None:
        if (handle := self._open.pop(number, None)) is not None:
            self._exit(handle)

    def push(self, event: Event) -> None:
        self._stacks[get_ident()].append(self.start(event))

    def pop(self) -> None:
        self.end(self._stacks[get_ident()].pop())

    def close(self) -> None:
        """A range must not outlive the profiler that it began under."""
        self.recording = False
        for number in reversed(list(self._open)):
            self.end(number)

    def _quoted(self, event: Event) -> str:
        text = text_of(event)
        if text not in self._names:
            self._names[text] = quote(text, safe=" {}:,()/")
        return self._names[text]


class TorchMembership:
    """`Membership`'s calls."""

    def __init__(self, torch: Any, shared: StateFile, marks: Annotations) -> None:
        self._torch, self._shared, self._marks = torch, shared, marks
        self._profile: Any = None
        self._claim = self._rank = 0
        self._starting = self._displaced = False

    def displace(self) -> bool:
        """The program starts a profiler, and a process can have only one. Whether ours ran."""
        if self._starting or self._displaced:
            return False
        self._displaced = True
        self._shared.say(_IN_THE_WAY)
        return self._profile is not None

    def pause(self, claim: int) -> None:
        self._stop(write=False)

    def join(self, claim: int) -> bool:
        self._stop(write=False)
        with self._shared.edit() as state:
            if state.closed or state.claim > claim or self._displaced:
                return False
            if state.claim < claim:
                ranges.restart(state, claim)
            state.recording = True
            state.members.append(os.getpid())
            state.stepping.append(os.getpid())
        distributed = self._torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            self._rank = distributed.get_rank()
        self._claim, self._starting = claim, True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            profile = self._torch.profiler.profile()
            profile.start()
        self._profile, self._starting, self._marks.recording = profile, False, True
        return True

    def leave(self) -> None:
        if self._stop(write=True):
            with self._shared.edit() as state:
                state.members = [pid for pid in state.members if pid != os.getpid()]

    def await_others(self, claim: int) -> bool:
        """Whether all have written their traces. If not, a slower one will end the capture."""
        self.leave()
        deadline = time.monotonic() + _PATIENCE_S
        while not self._all_left() and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._all_left()

    def finish(self, claim: int, *, seal: bool, stop_in: float | None) -> None:
        self.leave()
        with self._shared.edit() as state:
            if state.claim == claim and self._all_left():
                state.recording, state.sealed = False, seal
                state.stop_at = None if stop_in is None else time.monotonic() + stop_in

    def _all_left(self) -> bool:
        return not any(os.path.exists(f"/proc/{pid}") for pid in self._shared.read().members)

    def _stop(self, *, write: bool) -> bool:
        profile, self._profile = self._profile, None
        if profile is None:
            return False
        self._marks.close()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            profile.stop()
            if write:
                name = f"{self._claim}-{self._rank}-{os.getpid()}"
                path = os.path.join(self._shared.folder, name)
                profile.export_chrome_trace(f"{path}.json")
                os.replace(f"{path}.json", f"{path}.trace")
        return True
