"""Run a helper program to its end and keep what it said."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from nsysan._base.errors import NsysanError

_PROGRESS = re.compile(
    r"\[.*\d+%.*\]|^(Capture range|Collecting data|Generat(ing|ed)|Processing|Exporting)|^\t/"
)
# nsys itself only warns below 200 MiB; when the folder fills, the program crashes.
_ENOUGH = 1 << 30


def run_tool(*command: str | Path, timeout: float | None = None) -> tuple[int, str]:
    """The exit code and both output streams."""
    # Two nsys versions that share a temporary folder disturb each other.
    with tempfile.TemporaryDirectory(prefix="nsysan-", ignore_cleanup_errors=True) as temp:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "TMPDIR": temp},
                timeout=timeout,
                start_new_session=True,  # A signal for the job is not for it.
            )
        except OSError as error:
            raise NsysanError(f"Cannot run {command[0]}: {error.strerror}.") from error
        except subprocess.TimeoutExpired as error:
            raise NsysanError(f"{command[0]} gave no answer in {timeout:g} s.") from error
    return done.returncode, done.stdout.decode(errors="replace")


def nsys_version(nsys: Path) -> str | None:
    code, output = run_tool(nsys, "--version", timeout=60)
    found = re.search(r"version (\d[\w.]*)", output)
    return found[1] if found and code == 0 else None


def nsys_flags(nsys: Path, command: str) -> frozenset[str]:
    """Version numbers do not tell; an nsys that lacks a flag refuses to run with it."""
    return frozenset(
        re.findall(r"--[a-z][a-z-]+", run_tool(nsys, command, "--help", timeout=60)[1])
    )


def last_words(output: str, count: int = 6) -> str:
    """The end of a program's output without its progress bars, indented to follow a message."""
    lines = [line for line in output.splitlines() if line.strip() and not _PROGRESS.search(line)]
    return "".join(f"\n  {line.strip()[:300]}" for line in lines[-count:])


def free_temp_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def temp_space_fault() -> str | None:
    free = free_temp_bytes()
    if free >= _ENOUGH:
        return None
    return (
        f"Only {free >> 20} MiB is free in {tempfile.gettempdir()}, and a program under nsys "
        "crashes if that fills up. Point TMPDIR at a folder with at least 1 GiB."
    )
