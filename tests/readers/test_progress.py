"""Progress shows on a terminal, and nowhere else."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

from support.timelines import training

# Reading cannot finish before the test closes stdin.
HELD = """
import sys
from nsysan._cli.app import main
from nsysan._formats.nsys import host
read = host.read_os_calls
host.read_os_calls = lambda export: (sys.stdin.read(), read(export))[1]
main()
"""


def start(path, stderr):
    command = [sys.executable, "-c", HELD, "gaps", path, "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    return subprocess.Popen(command, **pipes, env=os.environ | {"TERM": "xterm"})


def test_a_bar_on_a_terminal_that_is_erased(trace):
    screen, terminal = pty.openpty()
    with start(training(trace).write(), terminal) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while piece := os.read(screen, 4096):
                if b"%" in (shown := shown + piece):
                    run.stdin.close()
        os.close(screen)
        assert run.stdout.read().startswith(b"{")
    assert b"Reading the trace" in shown
    assert shown.rfind(b"\x1b[2K") > shown.rfind(b"Reading")
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")  # the cursor is back


def test_nothing_in_a_pipe(trace):
    out, err = start(training(trace).write(), subprocess.PIPE).communicate()
    assert (out[:1], err) == (b"{", b"")
