"""Whether a job is in the middle of a save, in any of its threads or processes."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_LOG = re.compile(r"\.(log|out|err|txt|csv|jsonl|wandb)$|tfevents")
# A file that is open for writing counts as being saved until it has rested this long. A log stays
# open for good, and may never rest.
_REST_S, _LOGS_REST_S, _LOGS_PATIENCE_S, _PATIENCE_S = 10, 0.3, 3, 600


def await_saves(processes: Iterable[psutil.Process], ignored: str) -> None:
    """`processes` is gone through again and again. Files under `ignored` do not count."""
    began = time.monotonic()
    seen: dict[str, tuple[object, float]] = {}
    while (waited := time.monotonic() - began) < _PATIENCE_S:
        busy = waited < _LOGS_REST_S  # A thread may be about to open its file.
        for path, is_log in _open_for_writing(processes, ignored):
            with suppress(OSError):
                status = os.stat(path)
                version = status.st_size, status.st_mtime_ns
                if seen.get(path, (None, 0))[0] != version:
                    seen[path] = version, waited
                if not is_log or waited < _LOGS_PATIENCE_S:
                    busy |= waited - seen[path][1] < (_LOGS_REST_S if is_log else _REST_S)
        # Of several files, one may be closed and the next not yet open.
        latest = max((at for _, at in seen.values()), default=0)
        if not busy and (waited - latest >= _LOGS_REST_S or waited >= _LOGS_PATIENCE_S):
            return
        time.sleep(0.02)


def _open_for_writing(processes: Iterable[psutil.Process], ignored: str) -> set[tuple[str, bool]]:
    found = set()
    inherited = {file.path for file in psutil.Process().open_files()}
    for process in processes:
        with suppress(psutil.Error, OSError):
            found |= {
                (file.path, file.fd <= 2 or "a" in file.mode or bool(_LOG.search(file.path)))
                for file in process.open_files()
                if file.mode != "r"
                and file.path not in inherited
                and not file.path.startswith((ignored, "/dev/shm/", "/proc/"))
            }
    return found
