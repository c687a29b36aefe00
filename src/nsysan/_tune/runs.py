"""Run the job once, under an order, and leave no process of it behind."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nsysan._base.errors import NsysanError
from nsysan._capture import hook
from nsysan._tune import inside
from nsysan._tune.inside import messages
from nsysan._tune.inside.messages import Order, Report

_POLL_S = 0.05
_LOG_TAIL = 1 << 16
_ERROR = re.compile(r"^(?:error:|[\w.]*(?:Error|Exception|Unsupported)\b).*", re.MULTILINE)


class RunFailed(Exception):
    """The message continues a sentence about the run: "crashed: ..."."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class TimedOut(RunFailed):
    pass


class Runner:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder = command, folder
        self._site = _install(folder / "site")

    def time(self, order: Order, limit_s: float) -> Report:
        with self._start(self.command, order) as (process, folder):
            report_file = folder / "report"
            _wait(process, limit_s, report_file)
            if not report_file.exists():
                raise _failure(process.returncode, folder)
            report: Report = messages.read(str(folder), report_file.name)
            if report.ended:  # The report was written on the way out, maybe after an exception.
                _wait(process, limit_s)
                if process.returncode:
                    raise _failure(process.returncode, folder)
        if report.refusal:
            raise RunFailed(f"cannot be timed. {report.refusal}")
        if report.steps < 1 or report.seconds <= 0:
            raise RunFailed("ended before any step could be timed. Run it for longer.")
        if missed := order.sources.keys() - set(report.edited):
            raise RunFailed(f"did not load {Path(min(missed)).name} in a way that takes an edit.")
        return report

    def complete(self, command: list[str], order: Order, limit_s: float) -> None:
        """Run a command that starts the job, such as a profiler, to its end."""
        with self._start(command, order) as (process, folder):
            _wait(process, limit_s)
            if process.returncode:
                raise _failure(process.returncode, folder)

    @contextmanager
    def _start(
        self, command: list[str], order: Order
    ) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        messages.write(str(folder), "order", order)
        env = {"PYTHONHASHSEED": "0", **os.environ, **order.environment}
        env[messages.FOLDER] = str(folder)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(self._site), env.get("PYTHONPATH"))))
        try:
            with (folder / "output").open("wb") as log:
                process = subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise NsysanError(f"Cannot run {command[0]}: {error.strerror}.") from error
        try:
            yield process, folder
        finally:
            _end(process, folder)


@contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """A trial has a session of its own, and would outlive a signal that ended us at once."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _install(site: Path) -> Path:
    """The same folders as here, so that the relative imports hold."""
    package = site / "_nsysan_trial"
    for module in (hook, inside):
        source = Path(module.__file__ or "").parent
        target = package / source.parent.name / source.name
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("entry", "__pycache__"))
        (target.parent / "__init__.py").touch()
    (package / "__init__.py").touch()
    shutil.copyfile(source / "entry" / "sitecustomize.py", site / "sitecustomize.py")
    return site


def _wait(process: subprocess.Popen[bytes], limit_s: float, file: Path | None = None) -> None:
    deadline = time.monotonic() + limit_s
    while process.poll() is None and not (file and file.exists()):
        if time.monotonic() > deadline:
            raise TimedOut(f"hung, or is very slow: it was ended after {limit_s:.0f} s.")
        time.sleep(_POLL_S)


def _end(process: subprocess.Popen[bytes], folder: Path) -> None:
    """The mark in the environment also finds those that left the group and their parent."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        ours = [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get(messages.FOLDER) == str(folder)
        ]
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for each in ours:
            with suppress(psutil.Error):
                each.kill()
        process.wait()  # The next run needs its GPU memory.
        deadline = time.monotonic() + 10
        while any(map(_is_alive, ours)) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _failure(code: int, folder: Path) -> RunFailed:
    with (folder / "output").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
        output = log.read().decode(errors="replace").strip()
    if not code:
        return RunFailed(
            "ended without a step: it has to fetch from a DataLoader or step an optimizer, "
            "in a Python 3.9+ that reads PYTHONPATH.",
            output,
        )
    said = (_ERROR.findall(output) or output.splitlines() or [""])[-1].strip()[:200]
    if "out of memory" in said.lower():
        return RunFailed("ran out of memory.", output)
    if code < 0:
        hint = ", as when the host runs out of memory" if code == -signal.SIGKILL else ""
        return RunFailed(f"was killed by signal {-code}{hint}.", output)
    return RunFailed(f"crashed: {said}" if said else f"exited with code {code}.", output)
