"""What nsysan does for each profiler around a job. Their files are written in the run's folder."""

import fcntl
import glob
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from nsysan._base.errors import NsysanError
from nsysan._base.progress import stage
from nsysan._base.redact import may_be_secret
from nsysan._capture.hook.state import StateFile
from nsysan._capture.isolation.landlock import hide_environments
from nsysan._capture.locate import find_importer
from nsysan._capture.names import TORCH_ENDING
from nsysan._capture.signals import blocked
from nsysan._capture.tool import last_words, run_tool

#: Recorded files, by the ending that each is kept with. The first is the one to diagnose.
Files = dict[str, Path]
# A scheduler sends these to every process, and they would kill nsys.
_NOT_FOR_NSYS = (
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
    *(signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM),
)
# nsys stores its own environment in the report.
_FOR_NSYS = re.compile(r"PATH|HOME|USER|LOGNAME|LANG|(LC|LD|XDG|CUDA|CUPTI|NVIDIA|NSYS|QUADD)_\w+")
_PRIVILEGED = re.compile(r"--(gpu-metrics|gpuctxsw|nic-metrics|ftrace|event-sample|cpu-\w+-)")


class NsysCrashed(NsysanError):
    """Before the job was started."""


class NsysRun:
    def __init__(self, command: list[str], shared: StateFile, job: list[str]) -> None:
        self._command, self._shared, self._folder = command, shared, Path(shared.folder)
        self._job = job
        self._log = self._folder / "nsys.log"
        self._importer = find_importer(Path(command[0]))
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> dict[str, str]:
        """The variables under which a program is recorded."""
        with self._shared.edit() as state:
            state.discards = self._importer is not None
        needed = {
            name: value
            for name, value in os.environ.items()
            if _FOR_NSYS.fullmatch(name) and not may_be_secret(name, value)
        }
        if state.under_nsys:
            _append_to_own_logs()
        privileged = state.under_nsys or any(map(_PRIVILEGED.match, self._command))
        try:
            with self._log.open("wb") as log, blocked(_NOT_FOR_NSYS):
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,  # The launcher stays until this is closed.
                    stdout=log,
                    stderr=log,
                    # Two nsys versions that share a TMPDIR lose all NVTX events.
                    env={**needed, "TMPDIR": str(self._folder)},
                    start_new_session=True,
                    preexec_fn=None if privileged else _hide_environments,
                )
            if state.under_nsys and self._process.stdin:
                with suppress(BrokenPipeError):
                    self._process.stdin.write(json.dumps([self._job, {**os.environ}]).encode())
                    self._process.stdin.write(b"\n")
                    self._process.stdin.flush()
        except OSError as error:
            raise NsysanError(f"Cannot run {self._command[0]}: {error.strerror}.") from error
        with stage("Starting nsys"):
            while self._shared.read().environment is None and not self._has_ended(0.02):
                pass
        with self._shared.edit() as state:  # Waits for a launcher that is starting the job.
            if state.environment is not None:
                return state.environment
            state.under_nsys = False  # A late launcher must not start it after all.
        fault = NsysCrashed if b"Agent lost" in self._log.read_bytes() else NsysanError
        raise fault(f"nsys could not start {state.name}. Try `nsysan doctor`.{self.said()}")

    def take(self) -> Files:
        """The closed capture, while the job runs. nsys itself imports only once that has ended."""
        streams = self._find(".qdstrm")
        if not self._importer or len(streams) != 1:
            return {}
        report = self._folder / "imported.nsys-rep"
        with stage("Importing the recording"), suppress(NsysanError):
            if run_tool(self._importer, "-i", streams[0], "-o", report)[0] == 0 and report.exists():
                streams[0].unlink()  # or nsys would do it all again
                return {".nsys-rep": report}
        report.unlink(missing_ok=True)
        return {}

    def finish(self, keep_waiting: Callable[[], bool]) -> Files:
        if self._process is None or self._process.stdin is None:
            return {}
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with stage("Waiting for nsys to finish"):
            while not self._has_ended(0.05):
                if not keep_waiting():
                    with suppress(ProcessLookupError):
                        os.killpg(self._process.pid, signal.SIGKILL)
        self._end_agent()
        return (
            self._newest(".nsys-rep") or (keep_waiting() and self.take()) or self._newest(".qdstrm")
        )

    def said(self) -> str:
        said = last_words(self._log.read_text(errors="replace"))
        return f" nsys said:{said}" if said else ""

    def _end_agent(self) -> None:
        """It is nobody's child, and stays for good if nsys was ended at the wrong moment."""
        for each in psutil.process_iter(["name"]):
            with suppress(psutil.Error):
                is_nsys = each.info["name"].startswith("nsys")
                if is_nsys and each.environ().get("TMPDIR") == str(self._folder):
                    each.kill()

    def _newest(self, ending: str) -> Files:
        """Of several ranges the last is the chosen one."""
        files = [file for file in self._find(ending) if file.stat().st_size]
        files.sort(key=lambda file: (file.stat().st_mtime_ns, file.name))
        return {ending: files[-1]} if files else {}

    def _find(self, ending: str) -> list[Path]:
        """Not by rglob, which fails if nsys removes one of its folders meanwhile."""
        names = glob.glob(f"**/*{ending}", root_dir=self._folder, recursive=True)
        return [self._folder / name for name in names]

    def _has_ended(self, wait_s: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            return not self._process or self._process.wait(wait_s) is not None
        return False


class TorchRun:
    """The hook does the recording: each process writes a file, named CLAIM-RANK-PID."""

    def __init__(self, shared: StateFile) -> None:
        self._shared = shared

    def start(self) -> dict[str, str]:
        return {}

    def take(self) -> Files:
        found = sorted(
            ([int(number) for number in file.stem.split("-")], file)
            for file in Path(self._shared.folder).glob("*.trace")
        )
        chosen = [(rank, file) for (claim, rank, _), file in found if claim == found[-1][0][0]]
        files: Files = {}
        for rank, file in chosen:
            while (ending := f".rank{rank}{TORCH_ENDING}" if files else TORCH_ENDING) in files:
                rank += 1  # processes that are not ranks of one job
            files[ending] = file
        return files

    def finish(self, keep_waiting: Callable[[], bool]) -> Files:
        return self.take()

    def said(self) -> str:
        return ""


ProfilerRun = NsysRun | TorchRun


def _append_to_own_logs() -> None:
    """The launcher opens them anew for the job. From our own offset we would write over it."""
    for stream in filter(os.path.isfile, (1, 2)):
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _hide_environments() -> None:
    """nsys copies that of each traced process out of /proc. If it still can, the export shows."""
    with suppress(OSError):
        hide_environments()


def launcher(shared: StateFile) -> list[str]:
    return [sys.executable, "-E", "-S", os.path.join(shared.folder, "site", "_nsysan_launch.py")]
