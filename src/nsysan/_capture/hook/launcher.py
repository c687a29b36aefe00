"""The process that nsys starts. It starts the program, and stays as its parent.

It cannot simply exec: nsys would wait 30 s for the vanished NVTX client at the next stop.
"""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

from . import ranges
from .marks import MarkWriter, event
from .state import State, StateFile, own_state_file
from .switch import Switch

_POLL_S = 0.25
_RUNS_ON_S = 5
_GRACE_S = 20
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
NO_TORCH = (
    "No steps were marked, so the whole run was recorded: the program did not import torch in a "
    "Python 3.9+ that reads PYTHONPATH. If it calls cudaProfilerStart, use --no-hook."
)
NO_STEPS = "No DataLoader fetches or optimizer steps were seen, so the whole run was recorded."
# The state file's lock tells processes apart, not threads.
_turn = threading.Lock()


def main(command: list[str]) -> int:
    shared = own_state_file()
    switch = Switch(shared.folder)
    for number in _SIGNALS:  # They go to the whole group; what they mean is up to the program.
        signal.signal(number, lambda *_: None)
    marks = None
    with shared.edit() as state:
        if state.hook:
            marks = _start_recording(state, switch)
        try:
            program = _start(command, state)
        except OSError as error:
            state.launch_error = f"Cannot run {command[0]}: {error.strerror}."
            return 127
        state.program = program.pid
    if marks and not state.whole:
        threading.Thread(target=_attend, args=(shared, switch, program), daemon=True).start()
    code = program.wait()
    with suppress(OSError), _turn, shared.edit() as state:
        state.returncode = code
        if marks and not state.saw_steps and state.claim < ranges.PROGRAM:
            message = NO_STEPS if state.saw_torch else NO_TORCH
            marks.mark(event("note", id="no_steps", message=message))
            state.messages.append(message)
    return code if code >= 0 else 128 - code


def _start_recording(state: State, switch: Switch) -> MarkWriter | None:
    try:
        marks = MarkWriter()
        if not state.whole:
            switch.serve(marks)
            ranges.begin(state, switch, ranges.STARTUP)
    except OSError as error:
        state.hook = False
        state.messages.append(f"The hook is off: {error}.")
        return None
    marks.mark(event("startup"))
    return marks


def _start(command: list[str], state: State) -> subprocess.Popen[bytes]:
    env = dict(os.environ)
    # The private TMPDIR is for nsys. The program keeps its own, and the caches in it.
    env.pop("TMPDIR", None)
    if state.tmpdir is not None:
        env["TMPDIR"] = state.tmpdir
    if state.hook:
        site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (site, env.get("PYTHONPATH"))))
    # Going around nsys keeps the program's output out of the report, and its terminal a terminal.
    out, err = (os.open(path, os.O_WRONLY | os.O_NOCTTY) for path in state.streams)
    return subprocess.Popen(command, env=env, stdout=out, stderr=err)


def _attend(shared: StateFile, switch: Switch, program: subprocess.Popen[bytes]) -> None:
    """Once the capture is over, have nsys write it while the job runs on, or end the job."""
    waited = 0.0
    while True:
        time.sleep(_POLL_S)
        state = shared.read()
        waited += _POLL_S if state.sealed else 0
        if state.stop_now or waited > _RUNS_ON_S:
            break
    with _turn, shared.edit() as state:
        if state.returncode is not None or state.recording:
            return
        ranges.use_up(state, switch)
        state.stopped = state.stop_now and program.returncode is None
    if state.stopped:
        _signal(program, signal.SIGTERM)
        time.sleep(_GRACE_S)
        _signal(program, signal.SIGKILL)


def _signal(program: subprocess.Popen[bytes], number: int) -> None:
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), number)
    else:  # The group is someone else's.
        os.kill(program.pid, number)
