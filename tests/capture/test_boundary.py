"""However a command ends, it leaves no traceback, no half file and no misleading exit code."""

import os
import signal
import subprocess
import sys
import time

import pytest
from capture.running import PATIENCE_S, listing

COMMAND = """
import sys, time
from pathlib import Path
from nsysan._base.files import atomic
from nsysan._cli import boundary
from nsysan._render.console import stdout

def command():
    {}

boundary.run(command)
"""


def start(body, **more):
    command = [sys.executable, "-c", COMMAND.format(body)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **more)


@pytest.mark.parametrize("error", [KeyError, EOFError, BrokenPipeError, ZeroDivisionError])
def test_a_bug_does_not_look_like_a_failed_gate(cli, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("nsysan._formats.registry.sniff", fail)
    code, _, err = cli("export", "any.sqlite")
    assert code == 70
    assert "which is a bug" in err
    assert error.__name__ in err


@pytest.mark.parametrize(("code", "closed"), [(0, "reader"), (1, "reader"), (0, "descriptor")])
def test_closed_stdout_changes_nothing(code, closed):
    read, write = os.pipe()
    os.close(read)
    close = (lambda: os.close(1)) if closed == "descriptor" else None
    body = f"stdout().print('verdict'); print('x' * 100_000); print('end'); sys.exit({code})"
    with start(body, stdout=write, preexec_fn=close) as process:
        os.close(write)
        assert (process.communicate()[1], process.returncode) == ("", code)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_no_traceback_and_no_half_written_file(tmp_path, number):
    body = "with atomic(Path('a.sqlite')) as draft: draft.touch(); time.sleep(600)"
    with start(body, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as run:
        deadline = time.monotonic() + PATIENCE_S
        while not listing(tmp_path) and run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        run.send_signal(number)
        assert (run.communicate()[1], run.returncode) == ("", 128 + number)
    assert listing(tmp_path) == []
