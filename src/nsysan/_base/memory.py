"""How much memory an analysis takes, and how much there is."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nsysan._base.units import size

# Bytes at the peak of an analysis, from benchmarks/speed.
FIXED = 100 * 10**6
PER_OP = 70
PER_CALL = 45
PER_SPAN = 420  # a range or an OS call: each cuts its thread's timeline

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# The files of the limit and the usage, and the part of the usage that can be dropped.
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"
_VERSION_2 = "memory.max", "memory.current", "{}_file"


def needed(ops: int, calls: int, spans: int) -> int:
    return FIXED + ops * PER_OP + calls * PER_CALL + spans * PER_SPAN


def suffices(need: int) -> bool:
    """A small trace is always tried."""
    return need < 2 * FIXED or need <= available()


def shortage(path: Path, need: int, how: str = "about") -> str:
    return f"{path} needs {how} {size(need)} of memory, and {size(available())} is available."


def available() -> int:
    """The least that the machine, a container or a scheduler, and `ulimit -v` leave."""
    import psutil

    free = [psutil.virtual_memory().available, *_cgroup_room()]
    with suppress(OSError):
        free[0] += psutil.swap_memory().free
    if sys.platform == "linux":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            free.append(limit - psutil.Process().memory_info().vms)
    return max(0, min(free))


def _cgroup_room() -> Iterator[int]:
    """A limit may sit on any ancestor of the process's group, as Slurm's does."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except (OSError, ValueError):
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        limit, usage, pages = _VERSION_1 if controllers else _VERSION_2
        for level in (own := Path(group.lstrip("/")), *own.parents):
            folder = _CGROUPS / controllers / level
            with suppress(OSError, ValueError):  # no such group, or a limit of "max"
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                droppable = (counts.get(pages.format(age), 0) for age in ("active", "inactive"))
                yield room + sum(map(int, droppable))
