"""Run nsys to its end, whatever signals come."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

import psutil

from nsysan._base.errors import NsysanError
from nsysan._capture.hook.state import StateFile

Say = Callable[[str], None]
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def supervise(
    command: list[str], temp: Path, log: Path, shared: StateFile, say: Say
) -> tuple[int, bool]:
    """nsys's exit code, and whether the run was interrupted."""
    received: list[int] = []

    def receive(number: int, _: FrameType | None) -> None:
        received.append(number)

    # A signal that is ignored, as under nohup, stays so.
    caught = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, receive) for number in caught}
    try:
        nsys = _start(command, temp, log)
        answered = said = 0
        while True:
            with suppress(subprocess.TimeoutExpired):
                nsys.wait(0.2)
            for message in shared.read().messages[said:]:
                said += 1
                say(message)
            if nsys.returncode is not None:
                return nsys.returncode, bool(received)
            for number in received[answered:]:
                answered += 1
                _answer(number, received[:answered], nsys, shared, say)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _start(command: list[str], temp: Path, log: Path) -> subprocess.Popen[bytes]:
    try:
        with log.open("wb") as output:
            # In its own session nsys hears of a Ctrl-C once, from us, whoever sent it.
            return subprocess.Popen(
                command,
                stdout=output,
                stderr=output,
                env={**os.environ, "TMPDIR": str(temp)},
                start_new_session=True,
            )
    except OSError as error:
        raise NsysanError(f"Cannot run {command[0]}: {error.strerror}.") from error


def _answer(
    number: int, so_far: list[int], nsys: subprocess.Popen[bytes], shared: StateFile, say: Say
) -> None:
    if len(so_far) == 1:
        nsys.send_signal(signal.SIGINT if number == signal.SIGINT else signal.SIGTERM)
        say("Stopping. Waiting for nsys to write the trace; Ctrl-C again kills the program.")
    elif number == signal.SIGINT and len(so_far) == 2:
        _kill_program(shared)
        say("Still waiting for nsys to write the trace; Ctrl-C again gives it up.")
    elif number == signal.SIGINT:
        _kill_program(shared)
        with suppress(ProcessLookupError):
            os.killpg(nsys.pid, signal.SIGKILL)


def _kill_program(shared: StateFile) -> None:
    state = shared.read()
    if state.program is None or state.returncode is not None:
        return
    with suppress(psutil.Error):
        program = psutil.Process(state.program)
        for process in (program, *program.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
