"""Paths through which the program reaches nsysan's own stdout and stderr."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PIPE_BYTES = 1 << 20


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
