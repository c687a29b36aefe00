"""What nsysan asks of a trial, and what the trial answers. Both travel as JSON."""

from __future__ import annotations

import io
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from .facts import Facts, Line

#: Files of a standby: it has started up; it may go on.
READY, TURN = "standby", "turn"
TRACES = "traces"  # the folder of a profile


@dataclass
class Order:
    #: False under a profiler, which then counts the steps.
    timed: bool = True
    #: It starts up beside others, and then waits for its turn.
    standby: bool = False
    #: Seed the job, and note its first batches and losses.
    checked: bool = True
    #: This is slow and intrusive, so the speed of such a run is never used.
    finds_lines: bool = False
    #: Another layout, precision or compiler draws other masks, which would hide a fault.
    no_dropout: bool = False
    #: Not timed but run to its end, with so many batches of each epoch.
    rehearsed: int = 0
    awaits_optimizer: bool = True  # before it cuts them
    #: None: not yet known.
    trains: bool | None = None
    #: Go on for `seconds`, or until so many passes of validation or sampling are over.
    pauses: int = 0
    #: The files whose lines are noted as they run.
    traced: list[str] = field(default_factory=list)
    #: The least to skip and to time. A loader's queue may ask for more.
    warmup: int = 6
    steps: int = 1
    seconds: float = 0.0
    #: Edited and new files, run in place of those on disk. Each character stands for a byte.
    sources: dict[str, str] = field(default_factory=dict)
    #: Arguments for the loaders that a library makes under this line, where there is none to edit.
    loader_line: Line | None = None
    loader_arguments: dict[str, Any] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    bytecode: str = ""  # a folder that outlasts the run


@dataclass
class Report:
    facts: Facts = field(default_factory=Facts)
    refusal: str | None = None
    device: str = "CPU"
    steps: int = 0
    seconds: float = 0.0
    fetch_seconds: float = 0.0
    skipped: int = 0
    #: When its first timed step began, by `perf_counter`. nsysan makes that the seconds that the
    #: run had taken by then, less its steps.
    start_up_s: float = 0.0
    #: Each pass of validation or sampling: the step after it, and its seconds.
    pauses: list[tuple[int, float]] = field(default_factory=list)
    peak_bytes: int | None = None
    host_bytes: int = 0  # the peak of the loop's own process
    #: The steps/s that the loader's workers can keep up, from how long their batches took.
    supply: float | None = None
    #: The program ended by itself; and did so before enough steps were timed.
    ended: bool = False
    short: bool = False
    losses: list[float] = field(default_factory=list)
    outputs: dict[str, list[float]] = field(default_factory=dict)  # of inference, by its inputs
    finite: bool = True  # its losses, and its weights at the end
    batches: list[int] = field(default_factory=list)  # checksums
    edited: list[str] = field(default_factory=list)  # the files that ran with their edits

    @property
    def rate(self) -> float:
        return self.steps / self.seconds

    @property
    def waiting(self) -> float:
        """The share of the time that the loop spent on fetching."""
        return min(self.fetch_seconds / self.seconds, 1.0)


def run_file(name: str) -> str:
    return os.path.join(os.environ["NSYSAN_RUN"], name)


def note(name: str, record: bytes) -> None:
    """From any process of the run."""
    with suppress(OSError), io.FileIO(run_file(name), "a") as file:
        file.write(record)


@cache
def own_order() -> Order | None:
    """None in a job that is no trial."""
    if "NSYSAN_RUN" not in os.environ:
        return None
    with open(run_file("order"), encoding="utf-8") as file:
        return Order(**json.load(file))
