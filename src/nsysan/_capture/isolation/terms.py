"""What the launcher tells a warden, and what it hears back. Both travel as JSON."""

from dataclasses import dataclass
from enum import StrEnum


class Means(StrEnum):
    """In the order in which they are tried."""

    ALL_NAMESPACES = "namespaces"
    #: A container may refuse a new /proc, without which process ids cannot be private.
    SOME_NAMESPACES = "namespaces but for process ids"
    LANDLOCK = "Landlock"
    NONE = "none"


#: Services of the host that a job needs to look up its user or reach its GPU.
SYSTEM_SOCKETS = r"/(nscd|sss|userdb|nslcd|nvidia-[\w-]+)/"
SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Terms:
    command: list[str]
    environment: dict[str, str]
    means: str
    network: bool
    #: This run's own folder, and the one that lasts from run to run. Only these are really written.
    folder: str
    kept: str
    #: The folder of each compile cache, by the variable that would move it.
    caches: dict[str, str]
    #: Whether other runs may be going on.
    beside_others: bool


@dataclass
class RunEnd:
    #: Why the program was not started: these means do not work here, or it cannot be run.
    unproven: str | None = None
    unstarted: str | None = None
    #: A key of `ISOLATIONS`, once the canary has proved it.
    isolation: str | None = None
    #: None if the warden ended the program.
    code: int | None = None
    disk_full: bool = False
    wanted_network: bool = False
