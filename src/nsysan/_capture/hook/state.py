"""What nsysan, the launcher and every hooked process share: a small file under a lock."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

_EXITING = 0x4  # PF_EXITING. A process closes its sockets before it is a zombie.


@dataclass
class State:
    # Set by nsysan before the run.
    name: str
    profiler: str
    hook: bool
    whole: bool
    warmup: int
    steps: int
    #: Whether `steps` is the number to capture, or only the least.
    exact: bool
    counts_given: bool
    stop_after_capture: bool
    samples: bool
    #: Whether the launcher starts the program, rather than nsysan, whose pid is `owner`.
    under_nsys: bool
    owner: int
    cwd: str
    libraries: list[str]
    #: Steps per second without a profiler, if that was timed.
    unprofiled: float | None
    #: Whether a range's recording is deleted when the next begins.
    discards: bool = False
    # Set by the launcher, or by whoever starts the program.
    environment: dict[str, str] | None = None
    program: int | None = None
    launch_error: str | None = None
    returncode: int | None = None
    # Set by whoever starts or ends a capture range.
    ranges: int = 0
    recording: bool = False
    claim: int = 0
    members: list[int] = field(default_factory=list)
    #: Every process that has been a member under this claim, and those that wait between two steps.
    stepping: list[int] = field(default_factory=list)
    halted: list[int] = field(default_factory=list)
    #: No better claim is expected.
    sealed: bool = False
    #: When to end the job, by `time.monotonic`.
    stop_at: float | None = None
    #: Set by nsysan as it takes the trace. No range can begin after that.
    closed: bool = False
    saw_torch: bool = False
    saw_steps: bool = False
    #: Whether a step beyond the warm-up has begun.
    captured: bool = False
    interrupted: bool = False
    messages: list[str] = field(default_factory=list)

    def all_halted(self) -> bool:
        return set(filter(is_alive, self.stepping)) <= set(self.halted)


class StateFile:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._path = os.path.join(folder, "state.json")

    def read(self) -> State:
        with open(self._path, encoding="utf-8") as file:
            return State(**json.load(file))

    def write(self, state: State) -> None:
        with open(self._path + ".new", "w", encoding="utf-8") as file:
            json.dump(asdict(state), file)
        os.replace(self._path + ".new", self._path)

    @contextmanager
    def edit(self) -> Iterator[State]:
        with open(self._path + ".lock", "wb") as lock:
            # Unlike flock, this lock is not inherited by a worker forked meanwhile.
            fcntl.lockf(lock, fcntl.LOCK_EX)
            state = self.read()
            try:
                yield state
            finally:
                self.write(state)

    def say(self, message: str) -> None:
        """Have nsysan tell the user, once however many ranks say it."""
        with self.edit() as state:
            if message not in state.messages:
                state.messages.append(message)


def is_alive(pid: int | str) -> bool:
    """By a file that even a process under Landlock may read of another."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            status, *_, flags = file.read().rpartition(b") ")[2].split()[:7]
    except (OSError, ValueError):
        return False
    return status != b"Z" and not int(flags) & _EXITING


def own_state_file() -> StateFile:
    """The state file of the run that this copy of the hook was made for."""
    return StateFile(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
