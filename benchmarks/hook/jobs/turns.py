"""Let jobs that were started together use the machine one at a time."""

import fcntl
import os
import select
from pathlib import Path

PATIENCE_S = 600


class Lock:
    """One turn each. The first steps, which load libraries, may overlap one another."""

    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / "lock", os.O_RDWR | os.O_CREAT)
        fcntl.lockf(self._file, fcntl.LOCK_SH)

    def take(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)  # Two that both kept their share would deadlock.
        fcntl.lockf(self._file, fcntl.LOCK_EX)

    def release(self) -> None:
        os.close(self._file)


class Ring:
    """Short turns in a fixed order, so that a host's drift falls on all jobs alike."""

    def __init__(self, folder: Path, seat: int, seats: int) -> None:
        self._mine, self._next = (
            os.open(folder / str(number % seats), os.O_RDWR) for number in (seat, seat + 1)
        )
        if seat == 0:
            os.write(self._mine, b".")

    def wait(self) -> None:
        if not select.select([self._mine], [], [], PATIENCE_S)[0]:
            raise TimeoutError("another job never came")
        os.read(self._mine, 1)

    def hand_on(self) -> None:
        os.write(self._next, b".")
