"""Room for nsys's raw data, which is about ten times the size of its report."""

import shutil
import tempfile

# nsys itself only warns below 200 MiB; when the folder fills, the program crashes.
_ENOUGH = 1 << 30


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
