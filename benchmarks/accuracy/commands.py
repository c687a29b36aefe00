"""nsysan through its command line, as a user would run it."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

PATIENCE_S = 120


class CommandError(Exception):
    pass


def nsysan(*arguments: str | Path) -> tuple[str, str]:
    """The command's stdout and stderr."""
    command = [sys.executable, "-m", "nsysan", *arguments]
    with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            stdout, stderr = process.communicate(timeout=PATIENCE_S)
        except TimeoutExpired:
            process.terminate()  # a kill would leave the profiled job on the GPU
            raise CommandError(f"nsysan {arguments[0]} took over {PATIENCE_S} s.") from None
    if process.returncode:
        said = (stdout + stderr).strip()[-1500:]
        raise CommandError(f"nsysan {arguments[0]} exited with {process.returncode}:\n{said}")
    return stdout, stderr


def ask(command: str, trace: Path, *options: str) -> dict[str, Any]:
    output, _ = nsysan(command, trace, "--json", *options)
    try:
        return json.loads(output)
    except ValueError as error:
        raise CommandError(f"nsysan {command} printed no JSON: {output[:200]!r}") from error


def predict(trace: Path, fixes: Iterable[str]) -> dict[str, float | None]:
    """`expected`, `low` and `high` steps/s, all None where nsysan cannot predict."""
    return ask("predict", trace, *(f"--fix={fix}" for fix in fixes))["steps_per_s"]
