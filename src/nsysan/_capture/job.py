"""The profiled program. It is nsysan's own child, with its terminal, group and descriptors."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from nsysan._base.errors import NsysanError
from nsysan._capture.hook.launcher import program_environment
from nsysan._capture.hook.state import State, StateFile
from nsysan._capture.writes import await_saves

_GRACE_S = 20  # after SIGTERM
_NO_STEP_S = 30  # A loop that ends no step in this time has been left.
# These take a rank's death for a failure: they print a traceback, or start it again.
_SUPERVISORS = re.compile(r"\b(torchrun|torch\.distributed|deepspeed|accelerate)\b")


class Job:
    def __init__(self, command: list[str], shared: StateFile) -> None:
        self._command, self._shared = command, shared
        self._child: subprocess.Popen[bytes] | None = None
        self._main: psutil.Process | None = None
        self._ending: list[psutil.Process] = []
        self._spared: list[tuple[psutil.Process, list[psutil.Process]]] = []
        self._loops: list[psutil.Process] = []
        self._frozen: list[psutil.Process] = []
        #: Whether nsysan ended it, which is no failure.
        self.stopped = False
        self.returncode: int | None = None

    def start(self, environment: dict[str, str]) -> None:
        state = self._shared.read()
        if not state.under_nsys:
            env = program_environment(dict(os.environ), environment, state, self._shared.folder)
            try:
                self._child = subprocess.Popen(self._command, env=env, close_fds=False)
            except OSError as error:
                raise NsysanError(f"Cannot run {self._command[0]}: {error.strerror}.") from error
            with self._shared.edit() as state:
                state.program = self._child.pid
        elif state.launch_error:
            raise NsysanError(state.launch_error)
        with self._shared.edit() as state:
            state.environment = None  # The hook reads this file often.
        with suppress(psutil.Error):
            self._main = psutil.Process(state.program)

    @property
    def started(self) -> bool:
        return bool(self._child or self._main)

    def runs(self, wait_s: float = 0) -> bool:
        if self.stopped and self.may_stop(self._shared.read()):
            await_saves(self, self._shared.folder)
            self.kill()
        if self._frozen and not any(map(_lives, self._loops)):
            _send(self._frozen, signal.SIGKILL)
        for pair in [pair for pair in self._spared if not _lives(pair[0])]:
            self._spared.remove(pair)
            _send(pair[1], signal.SIGTERM)
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self.returncode = self._child.wait(wait_s)
            return self.returncode is None
        # Its parent, the launcher, notes the code a moment after the end.
        alive = bool(self._main and self._main.is_running())
        time.sleep(wait_s if alive else 0.2)
        self.returncode = self._shared.read().returncode
        return alive and self.returncode is None

    def relay(self, number: int, *, to_group: bool) -> None:
        """Pass on a signal that nsysan got, alone or with its whole group."""
        with suppress(psutil.Error, ProcessLookupError):
            if self._main and not to_group:
                self._main.send_signal(number)
            elif self._main and not self._child:  # under nsys, in another group
                os.killpg(os.getpgid(self._main.pid), number)

    def __iter__(self) -> Iterator[psutil.Process]:
        """Its processes, as they are now."""
        return iter({each for top in (self._main, *self._ending) for each in _family(top)})

    def may_stop(self, state: State) -> bool:
        """Whether the time has come, and every loop waits between two steps."""
        late = -1 if state.stop_at is None else time.monotonic() - state.stop_at
        return late >= 0 and (state.all_halted() or late > _NO_STEP_S)

    def stop(self) -> None:
        """A loop's children are spared while it lives: it takes a worker's death for a crash."""
        if not self.runs():
            return
        await_saves(self, self._shared.folder)
        self._ending, stepping = _family(self._main), self._shared.read().stepping
        loops = self._loops = [each for each in self._ending if each.pid in stepping]
        self._spared = [(each, _family(each)[1:]) for each in loops]
        spared = {child for _, children in self._spared for child in children} - set(loops)
        self._frozen = [p for p in self._ending if p not in loops and _supervises(p, loops)]
        _send(self._frozen, signal.SIGSTOP)
        _send([p for p in self._ending if p not in {*spared, *self._frozen}], signal.SIGTERM)
        with self._shared.edit() as state:  # A loop that handles the signal goes on.
            state.halted, state.stop_at = [], time.monotonic() + _GRACE_S
        self.stopped = True

    def kill(self) -> None:
        _send(self, signal.SIGKILL)

    def see_out(self) -> None:
        """What was told to stop may outlast the main process, as under a shell script."""
        while self.stopped and any(map(_lives, self._ending)):
            self.runs()
            time.sleep(0.05)

    @property
    def failure(self) -> str | None:
        code = self.returncode
        if self.stopped or not code:
            return None
        if code > 0:
            return f"exited with code {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _family(process: psutil.Process | None) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)] if process else []
    return []


def _supervises(process: psutil.Process, loops: list[psutil.Process]) -> bool:
    with suppress(psutil.Error):
        is_above = not set(loops).isdisjoint(_family(process))
        return is_above and bool(_SUPERVISORS.search(" ".join(process.cmdline())))
    return False


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
