"""Turn nsys's recording on and off, from any process of the job.

The launcher does it for them all. nsys keeps the state of its trigger range in each process: if
one ends what another began, that other can never begin again, and dies if it ends its own.
"""

from __future__ import annotations

import glob
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .marks import MarkWriter
from .state import is_alive

_PATIENCE_S = 300
_ON, _OFF, _DONE = b"1", b"0", b"."


class ProfilerGone(OSError):
    def __str__(self) -> str:
        return "nsys was ended"


class Switch:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def turn(self, *, on: bool) -> None:
        """Returns once nsys has answered, which takes it a second or two."""
        with socket.socket(socket.AF_UNIX) as connection, self._address() as address:
            connection.settimeout(_PATIENCE_S)
            try:
                connection.connect(address)
            except ConnectionError as error:
                raise ProfilerGone from error
            connection.send(_ON if on else _OFF, socket.MSG_NOSIGNAL)
            if connection.recv(1) != _DONE:
                raise ProfilerGone

    def serve(self, marks: MarkWriter, *, discard: bool) -> None:
        """`discard`: delete each recording once another replaces it, to spare its import."""
        server = socket.socket(socket.AF_UNIX)
        with self._address() as address:
            server.bind(address)
        server.listen()
        streams = os.path.join(glob.escape(self._folder), "*.qdstrm") if discard else ""
        arguments = server, marks, streams, self._pids_of_nsys()
        threading.Thread(target=_obey, args=arguments, daemon=True).start()

    def _pids_of_nsys(self) -> list[str]:
        """Its command, which the variable names, and its agent, which records."""
        files = os.path.join(glob.escape(self._folder), "nvidia", "*", "NSys-agent-instance-*")
        agents = (os.path.basename(file).split("-")[3] for file in glob.glob(files))
        return [os.environ.get("QUADD_AGENT_PID", "self"), *filter(is_alive, agents)]

    @contextmanager
    def _address(self) -> Iterator[str]:
        """A socket's path must be short, and TMPDIR need not be."""
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/switch"
        finally:
            os.close(folder)


def _obey(server: socket.socket, marks: MarkWriter, streams: str, of_nsys: list[str]) -> None:
    trigger = None
    while True:
        with suppress(OSError), server.accept()[0] as connection:
            wish = connection.recv(1)
            if wish == _ON and trigger is None:
                replaced = glob.glob(streams)
                trigger = marks.start_recording()
                for stream in replaced:
                    with suppress(OSError):
                        os.unlink(stream)
            elif wish == _OFF and trigger is not None:
                marks.stop_recording(trigger)
                trigger = None
            if all(map(is_alive, of_nsys)):
                connection.send(_DONE)
