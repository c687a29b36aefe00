"""Run the job once, under an order."""

import json
import math
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from nsysan._analysis.frameworks.registry import PACKAGES
from nsysan._capture.hook.messages import TRACES, Order, Report
from nsysan._capture.launch import IsolatedRun, Permissions, RunSpec, Sandbox
from nsysan._capture.site import install_hook
from nsysan._tune.standbys import Standbys, Unready

_T = TypeVar("_T")
_POLL_S = 0.05
_ERROR = re.compile(r"^(?:error:|[\w.]*(?:Error|Exception|Unsupported)\b).*", re.MULTILINE)
_NO_MEMORY = re.compile("Killed|MemoryError|allocate memory|shared memory")
# The first rank to fail is the cause, and the launcher speaks last.
_OF_A_RANK = re.compile(r"^\[rank\d+\]: [\w.]*(?:Error|Exception)\b.*", re.MULTILINE)


class RunFailed(Exception):
    """The message continues a sentence about the run: "crashed: ..."."""

    def __init__(self, message: str, output: str = "", *, is_own: bool = False) -> None:
        """`is_own`: the program raised an error, and not for want of the host's memory."""
        super().__init__(message)
        self.output, self.is_own = output, is_own


class TimedOut(RunFailed):
    #: Whether its isolation may be why.
    hindered = False


class Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self.folder, self._sandbox = sandbox.folder, sandbox
        self._site = install_hook(self.folder)
        self.standbys = Standbys(self._start, self.folder)
        sandbox.callback(self.standbys.dismiss)

    @property
    def is_sealed(self) -> bool:
        """Whether a start that is never used goes unnoticed, as it can neither write nor upload."""
        return self._sandbox.permissions == Permissions()

    def time(self, order: Order, limit_s: float, deadline: float = math.inf) -> Report:
        def read(run: IsolatedRun, began: float, limit_s: float) -> Report:
            ranks = [_report(run, 0, limit_s)]
            if not ranks[0].refusal:
                ranks += [_report(run, rank, limit_s) for rank in range(1, ranks[0].facts.ranks)]
            if any(each.ended for each in ranks):  # on the way out, maybe after an exception
                _see_out(run, limit_s)
            for each in ranks:
                if each.refusal:
                    raise RunFailed(f"cannot be timed. {each.refusal}")
                if each.steps < 1 or each.seconds <= 0:
                    raise RunFailed("ended before any step could be timed. Run it for longer.")
            report = _as_one(ranks)
            report.start_up_s -= began + report.skipped / report.rate
            return report

        report = self._run(order, read, limit_s, deadline)
        if missed := order.sources.keys() - set(report.edited):
            raise RunFailed(f"did not load {Path(min(missed)).name} in a way that takes an edit.")
        return report

    def complete(
        self, order: Order, limit_s: float, traces: Path | None = None, deadline: float = math.inf
    ) -> str:
        """Run a command that starts the job, such as a profiler, to its end. Returns its output."""

        def read(run: IsolatedRun, _: float, limit_s: float) -> str:
            _see_out(run, limit_s)
            if traces:
                shutil.move(run.folder / TRACES, traces)
            return run.output()

        return self._run(order, read, limit_s, deadline)

    def rehearse(self, order: Order, limit_s: float) -> tuple[str | None, list[str]]:
        """How it failed, if it did; and what it noted until then."""
        notes: list[str] = []

        def read(run: IsolatedRun, _: float, limit_s: float) -> None:
            try:
                _see_out(run, limit_s)
            finally:
                file = run.folder / "rehearsal"
                notes[:] = file.read_text().split("\n")[:-1] if file.exists() else []

        try:
            self._run(order, read, limit_s, math.inf)
        except RunFailed as failure:
            return str(failure), notes
        return None, notes

    def _run(
        self,
        order: Order,
        read: Callable[[IsolatedRun, float, float], _T],
        limit_s: float,
        deadline: float,
    ) -> _T:
        """A standby may fail for its wait or its neighbours, so a run by itself then decides.

        The limit is for each try; the deadline, by `monotonic`, is for all and their waits.
        """

        def left_s() -> float:
            return min(limit_s, max(deadline - time.monotonic(), 0))

        if is_doubted := self.standbys.serves(order):
            is_blameless = self.standbys.is_blameless(order)
            try:
                with self.standbys.turn(order, deadline) as turn:
                    return read(*turn, left_s())
            except Unready:
                pass
            except RunFailed as failure:
                if isinstance(failure, TimedOut) or (is_blameless and failure.is_own):
                    raise
        self.standbys.dismiss()
        began = time.perf_counter()
        with self._start(order) as run:
            result = read(run, began, left_s())
        if is_doubted:
            self.standbys.room = 0
        return result

    def _start(self, order: Order) -> AbstractContextManager[IsolatedRun]:
        path = os.pathsep.join(filter(None, (str(self._site), os.environ.get("PYTHONPATH"))))
        seed = os.environ.get("PYTHONHASHSEED", "0")
        environment = {"PYTHONHASHSEED": seed, "PYTHONPATH": path, **order.environment}
        order = replace(order, libraries=list(PACKAGES), bytecode=str(self.folder / "bytecode"))
        files = {"order": json.dumps(asdict(order)).encode()}
        return self._sandbox.launch(RunSpec(order.command, environment, files, order.standby))


@contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """So that what is known by then is still reported."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _report(run: IsolatedRun, rank: int, limit_s: float) -> Report:
    _wait(run, limit_s, file := run.folder / f"report-{rank}")
    if not file.exists():
        raise _failure(run)
    return msgspec.convert(json.loads(file.read_text()), Report)


def _as_one(ranks: list[Report]) -> Report:
    """The slowest sets the speed, and the work of all is checked."""
    return replace(
        min(ranks, key=lambda each: each.rate),
        facts=ranks[0].facts,
        finite=all(each.finite for each in ranks),
        losses=[loss for each in ranks for loss in each.losses],
        outputs={
            f"{n} {key}": v for n, each in enumerate(ranks) for key, v in each.outputs.items()
        },
        # A prefetcher may have taken one batch more.
        batches=[hash(step) for step in zip(*(each.batches for each in ranks), strict=False)],
        peak_bytes=max(filter(None, (each.peak_bytes for each in ranks)), default=None),
    )


def _wait(run: IsolatedRun, limit_s: float, file: Path | None = None) -> None:
    deadline = time.monotonic() + limit_s
    while not run.has_ended(_POLL_S) and not (file and file.exists()):
        if time.monotonic() > deadline:
            run.end()
            said = f"hung, or is very slow: it was ended after {limit_s:.0f} s."
            failure = TimedOut(f"{said} {run.hindrance() or ''}".strip())
            failure.hindered = bool(run.hindrance())
            raise failure


def _see_out(run: IsolatedRun, limit_s: float) -> None:
    _wait(run, limit_s)
    if run.ending.code != 0:
        raise _failure(run)


def _failure(run: IsolatedRun) -> RunFailed:
    output = run.output()
    if run.filled_disk():
        return RunFailed(
            f"filled the disk of {run.folder.parents[1]}, which takes whatever a trial writes. "
            "Point TMPDIR at a folder with more room."
        )
    how = _how_it_ended(run.ending.code, output)
    if hindrance := run.hindrance():
        how = f"{how.rstrip('.')}. {hindrance}"
    return RunFailed(how, output, is_own=run.ending.code == 1 and not _NO_MEMORY.search(output))


def _how_it_ended(code: int | None, output: str) -> str:
    if code is None:
        return "was killed, together with the process that watched it."
    if not code:
        return (
            "ended without a step: it has to fetch from a DataLoader, step an optimizer or call a "
            "model, in a Python 3.9+ that reads PYTHONPATH."
        )
    errors = _OF_A_RANK.findall(output)[:1] or _ERROR.findall(output)
    said = (errors or output.splitlines() or [""])[-1].strip()[:200]
    if "out of memory" in said.lower():
        return "ran out of memory."
    if code < 0:
        hint = ", as when the host runs out of memory" if code == -signal.SIGKILL else ""
        return f"was killed by signal {-code}{hint}."
    return f"crashed: {said}" if said else f"exited with code {code}."
