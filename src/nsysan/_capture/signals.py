"""Let every signal reach the job once, and outlive it to keep the trace.

The job shares our process group, so a terminal or a scheduler often signals us both. A witness, a
third process in the group, tells such a signal from one that was sent to nsysan alone.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nsysan._capture.job import Job

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGURG)
_RELAYED = (*_ENDING, *_WARNING, signal.SIGTSTP, signal.SIGCONT)
_STRAGGLING_S = 0.1  # Slurm signals one process after another.
_WITNESS = """
import os, signal
while number := os.read(0, 1):
    os.write(1, b"%d" % bool(signal.sigtimedwait(number, 0)))
"""


@contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """A process started meanwhile inherits the block."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Relay(ExitStack):
    def __init__(self, job: Job, say: Callable[[str], None]) -> None:
        super().__init__()
        self._job, self._say = job, say
        self._waiting: list[tuple[int, float]] = []  # each with the time that it came
        self._witnessed_at: dict[int, float] = {}
        self._answering = threading.Lock()
        self._endings = self._told = 0
        #: The user will not wait for the profiler any longer.
        self.given_up = False

    def __enter__(self) -> "Relay":
        with blocked(_RELAYED):
            command, pipe = [sys.executable, "-ISc", _WITNESS], subprocess.PIPE
            self._witness = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        self.enter_context(self._witness)
        for number in _RELAYED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self.callback(signal.signal, number, signal.signal(number, self._receive))
        return self

    @property
    def interrupted(self) -> bool:
        return self._endings > 0

    def tell(self) -> None:
        """Not from the handler, which may have broken into another message."""
        if self._told < self._endings < 3:
            self._say(
                "Stopping. Waiting for the trace to be written; Ctrl-C again kills the program."
                if self._endings == 1
                else "Still waiting for the trace to be written; Ctrl-C again gives it up."
            )
        self._told = self._endings

    def _receive(self, number: int, _: object) -> None:
        self._waiting.append((number, time.monotonic()))
        while self._waiting and self._answering.acquire(blocking=False):  # A handler can nest.
            try:
                if self._waiting:
                    self._answer(*self._waiting.pop(0))
            finally:
                self._answering.release()

    def _answer(self, number: int, came_at: float) -> None:
        if number == signal.SIGINT and self._endings:
            self._endings += 1
            self.given_up = self._endings > 2
            self._job.kill()
        elif number in _ENDING:
            self._endings = self._endings or 1
        time.sleep(max(came_at + _STRAGGLING_S - time.monotonic(), 0))
        if self._witnessed(number):  # It cannot count: its answer stands for all that came so far.
            self._witnessed_at[number] = time.monotonic()
        self._job.relay(number, to_group=came_at <= self._witnessed_at.get(number, 0))
        if number == signal.SIGTSTP:  # The shell waits for this process to stop.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            signal.signal(number, self._receive)

    def _witnessed(self, number: int) -> bool:
        assert self._witness.stdin
        assert self._witness.stdout
        with suppress(OSError):
            self._witness.stdin.write(bytes([number]))
            return self._witness.stdout.read(1) == b"1"
        return False
