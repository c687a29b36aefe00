"""The process that nsys starts. It turns the recording on and off, and stays until the job ends.

nsys gives it a session of its own, without a terminal. So it only hands its environment to nsysan,
which starts the program: nsys records whatever runs in that environment.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from . import ranges
from .marks import MarkWriter, event
from .state import State, StateFile, is_alive, own_state_file
from .switch import ProfilerGone, Switch

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGALRM)
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
NO_TORCH = (
    "No steps were marked, so the whole run was recorded: the program did not import torch in a "
    "Python 3.9+ that reads PYTHONPATH. If it calls cudaProfilerStart, use --no-hook."
)
NO_STEPS = "No DataLoader fetches or optimizer steps were seen, so the whole run was recorded."
TOO_EARLY = (
    "The job was interrupted before any step was captured, so this is only start-up or warm-up."
)


def main() -> int:
    shared = own_state_file()
    for number in (*_SIGNALS, *_WARNINGS):  # What they mean is up to the program.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with shared.edit() as state:
        marks = _start_recording(state, Switch(shared.folder)) if state.hook else None
        program = _start(state, shared.folder) if state.under_nsys else None
        state.environment = dict(os.environ)
    if program:
        code = program.wait()
        with shared.edit() as state:
            state.returncode = code
    _await_release(shared)
    with suppress(OSError), shared.edit() as state:
        if marks and state.interrupted and not (state.captured or state.whole):
            marks.mark(event("note", id="too_few_steps", message=TOO_EARLY))
        elif marks and state.program and not state.saw_steps and state.claim < ranges.PROGRAM:
            message = NO_STEPS if state.saw_torch else NO_TORCH
            marks.mark(event("note", id="no_steps", message=message))
            state.messages.append(message)
    return 0


def program_environment(
    own: dict[str, str], of_nsys: dict[str, str], state: State, folder: str
) -> dict[str, str]:
    # The private TMPDIR is for nsys. The program keeps its own, and the caches in it.
    env = own | {name: value for name, value in of_nsys.items() if name != "TMPDIR"}
    if state.hook:
        site = os.path.join(folder, "site")
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (site, env.get("PYTHONPATH"))))
    return env


def _start_recording(state: State, switch: Switch) -> MarkWriter | None:
    try:
        marks = MarkWriter()
        if not state.whole:
            switch.serve(marks, discard=state.discards)
            ranges.begin(state, switch, ranges.STARTUP)
    except ProfilerGone:
        sys.exit(1)  # nsys's library would end the job as it starts.
    except OSError as error:
        state.hook = False
        state.messages.append(f"The hook is off: {error}.")
        return None
    marks.mark(event("startup"))
    return marks


def _start(state: State, folder: str) -> subprocess.Popen[bytes] | None:
    """For CPU sampling, which follows only nsys's own descendants. They get nsysan's streams."""
    streams: list[int | None] = []
    for number, mode in enumerate((os.O_RDONLY, *[os.O_WRONLY | os.O_APPEND] * 2)):
        try:
            flags = mode | os.O_NOCTTY | os.O_NONBLOCK
            streams.append(stream := os.open(f"/proc/{state.owner}/fd/{number}", flags))
            os.set_blocking(stream, True)
        except OSError:  # a socket
            streams.append(None if number else subprocess.DEVNULL)
    command, own = json.loads(sys.stdin.buffer.readline())  # Neither may pass through nsys.
    env = program_environment(own, dict(os.environ), state, folder)
    try:
        stdin, out, err = streams
        program = subprocess.Popen(command, env=env, stdin=stdin, stdout=out, stderr=err)
    except OSError as error:
        state.launch_error = f"Cannot run {command[0]}: {error.strerror}."
        return None
    state.program = program.pid
    return program


def _await_release(shared: StateFile) -> None:
    """nsysan closes stdin once the job has ended, or by being killed, which the job may outlive."""
    while os.read(0, 1):
        pass
    with suppress(OSError):
        state = shared.read()
        while state.program and is_alive(state.program):
            time.sleep(0.5)
