"""Record one command once."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from nsysan._base import progress
from nsysan._base.errors import NsysanError
from nsysan._capture.hook.ranges import PROGRAM
from nsysan._capture.hook.state import State, StateFile
from nsysan._capture.job import Job
from nsysan._capture.options import RecordOptions
from nsysan._capture.profilers import Files, ProfilerRun
from nsysan._capture.programs import Program
from nsysan._capture.signals import Relay
from nsysan._capture.site import install_hook

Say = Callable[[str], None]
_POLL_S = 0.05
# The source gave no hint that the program starts the profiler itself, but it still may.
_LATE_START_S = 2


@dataclass(frozen=True)
class JobEnd:
    #: How the program failed, as in "exited with code 3".
    failure: str | None
    interrupted: bool


@contextmanager
def run_folder(program: Program, options: RecordOptions, say: Say) -> Iterator[StateFile]:
    """Holds the hook, the shared state and the recording. It stays if a recording would go too."""
    folder = Path(tempfile.mkdtemp(prefix="nsysan-"))
    try:
        install_hook(folder)
        shared = StateFile(str(folder))
        shared.write(_initial_state(program, options))
        yield shared
    finally:
        endings = (".nsys-rep", ".qdstrm", ".trace")
        left = [str(file) for file in folder.iterdir() if file.suffix in endings]
        if left and shared.read().program:  # That of a job that never started is of no use.
            say(f"The recording could not be put in place. It is kept as {', '.join(left)}")
        else:
            shutil.rmtree(folder, ignore_errors=True)


def record(
    profiler: ProfilerRun,
    command: list[str],
    shared: StateFile,
    say: Say,
    on_start: Callable[[], None],
    keep: Callable[[Files], None],
    meanwhile: Callable[[Job], None],
) -> JobEnd:
    """`keep` gets the files at the end. If they can be had while the job runs, it gets them then
    too, and `meanwhile` is called. No signal ends this before the files are kept."""
    job, taken, said = Job(command, shared), Files(), 0

    def attend() -> bool:
        nonlocal said
        messages = shared.read().messages[said:]
        said += len(messages)
        for message in messages:
            say(message)
        relay.tell()
        return not relay.given_up

    with Relay(job, say) as relay:
        try:
            environment = _started(profiler, relay)
            if not relay.interrupted:
                job.start(environment)
                on_start()
                closed = _await_capture(job, shared, attend)
                with progress.hidden() if job.runs() and not job.stopped else nullcontext():
                    taken = profiler.take() if closed else taken
                    if taken and (job.stopped or job.runs()):
                        keep(taken)
                        meanwhile(job)
        finally:
            # Whatever went wrong here, the job is left to finish.
            while job.started and job.runs(_POLL_S):
                attend()
            job.see_out()
            with shared.edit() as state:
                state.interrupted = relay.interrupted
            files = profiler.finish(attend)
        attend()
        keep(taken or files)
        return JobEnd(job.failure, relay.interrupted)


def _started(profiler: ProfilerRun, relay: Relay) -> dict[str, str]:
    try:
        return profiler.start()
    except NsysanError:
        if relay.interrupted:  # which is what ended it
            return {}
        raise


def _await_capture(job: Job, shared: StateFile, attend: Callable[[], object]) -> bool:
    """Until the capture is final or the job ends. Whether there is a closed capture."""
    sealed_at = float("inf")
    while True:
        runs = job.runs(_POLL_S)
        attend()
        state, now = shared.read(), time.monotonic()
        sealed_at = min(sealed_at, now) if state.sealed else float("inf")
        stop = job.may_stop(state)
        patience = 0 if state.claim == PROGRAM else _LATE_START_S
        if not runs or stop or (now >= sealed_at + patience and state.stop_at is None):
            with shared.edit() as state:
                state.closed = state.ranges > 0 and not state.recording
            if stop and state.closed:
                job.stop()
            if state.closed or not runs:
                return state.closed


def _initial_state(program: Program, options: RecordOptions) -> State:
    return State(
        name=program.name,
        unprofiled=program.unprofiled,
        profiler=options.profiler,
        hook=options.hook,
        whole=options.whole,
        warmup=options.counts[0],
        steps=options.counts[1],
        exact=options.steps is not None,
        counts_given=options.warmup is not None or options.steps is not None,
        stop_after_capture=options.stop_after_capture,
        samples=options.samples,
        under_nsys=options.follows_process_tree,
        cwd=os.getcwd(),
        libraries=list(options.libraries),
        owner=os.getpid(),
    )
