"""Record one command once."""

import os
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture import hook
from nsysan._capture.hook.state import State, StateFile
from nsysan._capture.options import RecordOptions, profile_arguments
from nsysan._capture.supervise import Say, program_streams, supervise
from nsysan._capture.tool import temp_space_fault

DEFAULT_WARMUP, DEFAULT_STEPS = 10, 20


@dataclass(frozen=True)
class Recording:
    #: A report, a raw .qdstrm that nsys failed to import, or nothing.
    file: Path | None
    started: bool
    #: How the program failed, as in "exited with code 3".
    failure: str | None
    interrupted: bool
    nsys_output: str


def record(
    nsys: Path,
    command: list[str],
    options: RecordOptions,
    staging: Path,
    say: Say,
    offered: frozenset[str],
) -> Recording:
    """`staging` is new and empty, so whatever is found there comes from this run."""
    if fault := temp_space_fault():
        say(fault)
    # Every run has its own TMPDIR: two nsys versions that share one lose all NVTX events.
    with tempfile.TemporaryDirectory(prefix="nsysan-", ignore_cleanup_errors=True) as name:
        temp = Path(name)
        shared, log = StateFile(name), temp / "nsys.log"
        arguments = profile_arguments(options, staging.absolute() / "capture", offered)
        launcher = [sys.executable, "-E", "-S", str(_install_hook(temp))]
        with program_streams(temp) as streams:
            shared.write(_initial_state(options, streams))
            code, interrupted = supervise(
                [str(nsys), *arguments, "--", *launcher, *command], temp, log, shared, say
            )
        state = shared.read()
        if state.launch_error:
            raise NsysanError(state.launch_error)
        file = _result(staging, temp, state)
        return Recording(
            file=file,
            started=state.program is not None or file is not None or code == 0,
            failure=None if state.stopped else _failure(state.returncode, code),
            interrupted=interrupted,
            nsys_output=log.read_text(errors="replace"),
        )


def _install_hook(temp: Path) -> Path:
    """A copy, so that the program's path gains the hook and nothing else of nsysan's."""
    source, site = Path(hook.__file__).parent, temp / "site"
    package = site / "_nsysan_hook"
    package.mkdir(parents=True)
    for file in source.glob("*.py"):
        shutil.copyfile(file, package / file.name)
    for name in ("sitecustomize.py", "_nsysan_launch.py"):
        shutil.copyfile(source / "entry" / name, site / name)
    return site / "_nsysan_launch.py"


def _initial_state(options: RecordOptions, streams: list[str]) -> State:
    return State(
        hook=options.hook,
        whole=options.whole,
        warmup=DEFAULT_WARMUP if options.warmup is None else options.warmup,
        steps=DEFAULT_STEPS if options.steps is None else options.steps,
        counts_given=options.warmup is not None or options.steps is not None,
        stop_after_capture=options.stop_after_capture,
        cwd=os.getcwd(),
        streams=streams,
        tmpdir=os.environ.get("TMPDIR"),
    )


def _result(staging: Path, temp: Path, state: State) -> Path | None:
    for ending in (".nsys-rep", ".qdstrm"):
        for stem in (f"capture.{state.chosen or 1}", "capture"):
            file = staging / f"{stem}{ending}"
            if file.exists():
                return file
    # Where nsys cannot write the output, it leaves it in TMPDIR, under a name of its own.
    for ending in (".nsys-rep", ".qdstrm"):
        strays = sorted(temp.glob(f"*{ending}"), key=lambda path: path.stat().st_mtime_ns)
        if len(strays) == max(state.ranges, 1):
            return Path(shutil.move(strays[max(state.chosen, 1) - 1], staging / f"capture{ending}"))
    return None


def _failure(program_code: int | None, nsys_code: int) -> str | None:
    code = nsys_code if program_code is None else program_code
    if code >= 0:
        return f"exited with code {code}" if code else None
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
