"""`nsysan tune`, for several at once on one GPU: their timed steps take turns under a lock.

    python turns.py FOLDER ARGUMENTS...

Its clock stands still while it waits, so that its time is about what it would take alone.
"""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

SITE = Path(__file__).with_name("site")
_FAVOURED = -15
_monotonic, _waited = time.monotonic, 0.0


@contextmanager
def turn(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def stopped_for(folder: Path) -> float:
    """The seconds for which run.py has stopped all that does not have the turn."""
    return sum(map(float, (folder / "stopped").read_text().split()))


def _renice(value: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            for thread in process.threads():
                os.setpriority(os.PRIO_PROCESS, thread.id, value)
            Path(f"/proc/{process.pid}/autogroup").write_text(str(value))


def install(folder: Path) -> None:
    from nsysan._capture.launch import IsolatedRun
    from nsysan._tune.runs import Runner
    from nsysan._tune.trials import Trials

    start, has_ended, timed, held = Runner._start, IsolatedRun.has_ended, Runner.time, ExitStack()

    @contextmanager
    def _start(self, order):
        is_timed = order.seconds or not order.timed
        environment = order.environment | ({"TAKES_TURNS": "1"} if is_timed else {})
        with start(self, replace(order, environment=environment)) as run, held:
            yield run

    def _has_ended(run, wait_s):
        global _waited
        if (run.folder / "ready").exists() and not (run.folder / "go").exists():
            began = time.monotonic()
            held.enter_context(turn(folder))
            _waited += time.monotonic() - began
            _renice(_FAVOURED)
            (run.folder / "go").touch()
        if (run.folder / "done").exists():
            held.close()
        return has_ended(run, wait_s)

    def _time(self, *arguments):
        before = _monotonic() - time.monotonic()
        report = timed(self, *arguments)
        report.start_up_s -= _monotonic() - time.monotonic() - before
        return report

    Runner._start, Runner.time, IsolatedRun.has_ended = _start, _time, _has_ended
    Trials._room = lambda *_: 0  # The other searches have the spare cores.
    time.monotonic = lambda: _monotonic() - _waited - stopped_for(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(SITE), os.environ.get("PYTHONPATH", "")])


if __name__ == "__main__":
    from nsysan._cli.app import main

    install(Path(sys.argv.pop(1)))
    main()
