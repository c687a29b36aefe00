"""Prove an isolation by trying to break it, before the program starts."""

import errno
import os
import secrets
import socket
from contextlib import suppress

from nsysan._capture.isolation.terms import Terms


class Canary:
    """Make it outside. Let it `fly` inside, and `check` from where it was made."""

    def __init__(self, terms: Terms) -> None:
        self._terms, self._name = terms, f".nsysan-canary-{secrets.token_hex(8)}"
        self._folders: dict[str, int] = {}
        for folder in (os.getcwd(), os.path.expanduser("~"), os.path.dirname(terms.folder)):
            with suppress(OSError):
                self._folders[folder] = os.open(folder, os.O_PATH)
        self._server = None
        if not terms.network:
            with suppress(OSError):  # With no loopback, there is nothing to connect to.
                self._server = socket.create_server(("127.0.0.1", 0))
                self._server.setblocking(False)

    def fly(self) -> bool:
        """Whether the project's folder took the write."""
        _touch(os.path.join(self._terms.folder, self._name))  # This one must work.
        written = []
        for folder in self._folders:
            with suppress(OSError):
                _touch(os.path.join(folder, self._name))
                written.append(folder)
        if self._server:
            address = self._server.getsockname()
            self._server.close()  # this process's copy, which would make it the job's own
            with suppress(OSError):
                socket.create_connection(address, 5).close()
        return os.getcwd() in written

    def check(self) -> None:
        breaches = []
        for folder, real in self._folders.items():
            if os.access(self._name, os.F_OK, dir_fd=real):
                breaches.append(f"a write reached {folder}")
                os.unlink(self._name, dir_fd=real)
            else:
                with suppress(OSError):  # The job must not find it in its view.
                    os.unlink(os.path.join(folder, self._name))
        if self._server:
            with suppress(BlockingIOError), self._server:
                self._server.accept()[0].close()
                breaches.append("a connection got out")
        if breaches:
            raise OSError(errno.EPERM, ", and ".join(breaches))


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
