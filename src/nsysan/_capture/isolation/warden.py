"""Isolate one run, start it, and leave nothing of it behind.

It reads its `Terms` from stdin and ends the run when stdin closes, as it does even if nsysan is
killed. It writes its `RunEnd` to stdout, once as the program starts and once at the end.
"""

import json
import os
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

import psutil

from nsysan._capture.isolation import gate, landlock, linux, namespaces, samples, view
from nsysan._capture.isolation.canary import Canary
from nsysan._capture.isolation.terms import Means, RunEnd, Terms

_POLL_MS = 50
_RESERVE = 64 << 20  # of the disk, which other programs need too


class Warden:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._ending = terms, RunEnd()
        self._view: view.View | None = None
        self._gate: gate.Gate | None = None
        self._canarys = 0  # failed connections

    def run(self) -> None:
        try:
            if job := self._start():
                self._tell()
                self._watch(job)
        except OSError as error:
            self._ending.unproven = error.strerror or str(error)
        finally:
            _kill_descendants()
            if self._gate:
                self._gate.remove_leftovers()
                self._ending.wanted_network = self._gate.wanted_network
            elif self._view and not self._terms.network:
                self._ending.wanted_network = namespaces.failed_connections() > self._canarys
            if self._view and self._ending.isolation:
                with suppress(OSError):  # The run may have filled the disk.
                    samples.learn_folders(self._terms, self._view.is_untouched)
        self._tell()

    def _start(self) -> int | None:
        terms = self._terms
        canary = None if terms.means == Means.NONE else Canary(terms)
        if terms.means in (Means.ALL_NAMESPACES, Means.SOME_NAMESPACES):
            self._enter_view(pids=terms.means == Means.ALL_NAMESPACES)
        linux.adopt_orphans()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not (job := os.fork()):
            ours.close()
            self._become_job(theirs, canary)
        theirs.close()
        if terms.means == Means.LANDLOCK:
            word, listeners, *_ = socket.recv_fds(ours, 4096, 1)
            if not listeners:
                raise OSError(word.decode())
            self._gate = gate.Gate(listeners[0], terms)
        isolation = self._hear(ours)
        if canary:
            canary.check()
        if isolation.startswith("!") or not isolation:
            raise OSError(isolation[1:] or "the canary died")
        self._canarys = namespaces.failed_connections()
        if self._gate:
            self._gate.wanted_network = False
        ours.send(b"go")
        self._ending.isolation = isolation
        self._ending.unstarted = self._hear(ours)[1:] or None
        return None if self._ending.unstarted else job

    def _enter_view(self, *, pids: bool) -> None:
        sockets = view.host_sockets()
        namespaces.enter(pids=pids, network=self._terms.network)
        if pids and (first := os.fork()):
            os.waitpid(first, 0)
            os._exit(0)
        if pids:  # When process 1 dies, the kernel kills the rest.
            linux.die_with_parent()
        self._view = view.View(self._terms)
        self._view.enter(sockets, pids=pids)

    def _become_job(self, warden: socket.socket, canary: Canary | None) -> NoReturn:
        terms = self._terms
        try:
            os.setsid()
            linux.die_with_parent()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(2, 1)
            isolation = "read_only" if self._view else "none"
            if terms.means == Means.LANDLOCK:
                landlock.forbid_writes(but=[terms.folder, terms.kept])
                socket.send_fds(warden, [b"gate"], [gate.install(network=terms.network)])
                isolation = "landlock"
            if canary and canary.fly() and self._view:
                isolation = "overlay"
            warden.send(isolation.encode())
            if warden.recv(2):
                for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
                    signal.signal(number, signal.SIG_DFL)
                os.execvpe(terms.command[0], terms.command, self._environment())
        except OSError as error:
            warden.send(f"!{error.strerror}".encode())
        finally:
            os._exit(127)

    def _environment(self) -> dict[str, str]:
        """Compilers are not Python, so their caches and temporary files need a real place."""
        terms, environment = self._terms, dict(self._terms.environment)
        if terms.means != Means.NONE:
            for variable in terms.caches.keys() - (self._view.warm if self._view else set()):
                environment[variable] = os.path.join(terms.kept, variable.lower())
                os.makedirs(environment[variable], exist_ok=True)
        temp = os.path.dirname(os.path.dirname(terms.folder))
        if not (self._view and os.access(temp, os.W_OK)):
            os.mkdir(private := os.path.join(terms.folder, "tmp"))
            with suppress(OSError):  # Data is often staged in TMPDIR.
                for name in os.listdir(temp):
                    os.symlink(os.path.join(temp, name), os.path.join(private, name))
            environment["TMPDIR"] = private
        return environment

    def _hear(self, job: socket.socket) -> str:
        while not self._attend(job.fileno()):
            pass
        return job.recv(4096).decode()

    def _watch(self, job: int) -> None:
        due = 0.0
        while self._ending.code is None and not self._ending.disk_full and not self._attend(0):
            if time.monotonic() >= due:
                due = time.monotonic() + _POLL_MS / 1000
                with suppress(ChildProcessError):
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        if ended[0] == job:
                            self._ending.code = os.waitstatus_to_exitcode(ended[1])
                disk = shutil.disk_usage(self._view.layers if self._view else self._terms.folder)
                self._ending.disk_full = disk.free < min(_RESERVE, disk.total // 20)

    def _attend(self, descriptor: int) -> bool:
        """Wait a moment, and answer the gate. Whether `descriptor` is ready."""
        poll = select.poll()
        for each in (descriptor, *([self._gate.listener] if self._gate else [])):
            poll.register(each, select.POLLIN)
        ready = dict(poll.poll(_POLL_MS))
        if self._gate and ready.get(self._gate.listener, 0) & select.POLLIN:
            self._gate.answer()
        return descriptor in ready

    def _tell(self) -> None:
        with suppress(BrokenPipeError):
            os.write(1, json.dumps(asdict(self._ending)).encode() + b"\n")


def _kill_descendants() -> None:
    """Until each is gone: the next run needs their GPU memory."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            os.waitpid(-1, 0)


def main() -> None:
    # A scheduler's signal to all is for nsysan, which then closes stdin.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    for name in os.listdir("/proc/self/fd"):  # The janitor's pipe is not for the job.
        with suppress(OSError):
            os.set_inheritable(int(name), int(name) <= 2)
    if line := sys.stdin.buffer.readline():
        Warden(Terms(**json.loads(line))).run()


if __name__ == "__main__":
    main()
