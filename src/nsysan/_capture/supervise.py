"""Run nsys to its end, whatever signals come, with the program's output on our own streams."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from nsysan._base.errors import NsysanError
from nsysan._capture.hook.state import StateFile

Say = Callable[[str], None]
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PIPE_BYTES = 1 << 20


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


@contextmanager
def program_streams(folder: Path) -> Iterator[list[str]]:
    with ExitStack() as stack:
        out = stack.enter_context(_path_to(1, folder))
        # One pipe for `2>&1` keeps the lines in order.
        same = os.path.sameopenfile(1, 2)
        yield [out, out if same else stack.enter_context(_path_to(2, folder))]


@contextmanager
def _path_to(descriptor: int, folder: Path) -> Iterator[str]:
    if terminal := _terminal(descriptor):
        yield terminal
        return
    # Relayed, so that a child left behind cannot hold open the pipe that our caller reads.
    fifo = folder / f"stream-{descriptor}"
    os.mkfifo(fifo, 0o600)
    source = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
    finished = threading.Event()
    relay = threading.Thread(target=_relay, args=(source, descriptor, finished), daemon=True)
    relay.start()
    try:
        yield str(fifo)
    finally:
        finished.set()
        relay.join()
        os.close(source)


def _terminal(descriptor: int) -> str | None:
    with suppress(OSError):
        name = os.ttyname(descriptor)
        if os.access(name, os.W_OK):
            return name
    return None


def _relay(source: int, target: int, finished: threading.Event) -> None:
    last_round = False
    while not last_round:
        last_round = finished.is_set()
        if select.select([source], [], [], 0 if last_round else 0.1)[0]:
            data = os.read(source, _PIPE_BYTES)
            with suppress(OSError):  # A reader that went away must not stall the job.
                while data:
                    data = data[os.write(target, data) :]
