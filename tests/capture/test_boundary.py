"""However a command ends, it leaves no traceback, no half file and no misleading exit code."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from capture.running import PATIENCE_S, heed_signals, listing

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


def nsysan(*arguments, **more):
    return subprocess.Popen(
        [sys.executable, "-m", "nsysan", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_signals,
        **more,
    )


def wait_for(process, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)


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
        wait_for(run, lambda: listing(tmp_path))
        run.send_signal(number)
        assert (run.communicate()[1], run.returncode) == ("", 128 + number)
    assert listing(tmp_path) == []


def test_sigterm_during_a_real_export_leaves_nothing(profile, nsys, tmp_path):
    # The samples of many threads make the export last.
    job = "import threading; [threading.Timer(1, int).start() for _ in range(40)]"
    report = profile("--", sys.executable, "-c", job).folder.glob("*.nsys-rep")
    with nsysan("export", *report, "--nsys", nsys, cwd=tmp_path) as run:
        wait_for(run, lambda: listing(tmp_path))
        run.terminate()
        assert (run.communicate()[1], run.returncode) == ("", 128 + signal.SIGTERM)
    assert listing(tmp_path) == []


@pytest.mark.slow
def test_gate_passes_with_nobody_reading(recorded):
    read, write = os.pipe()
    os.close(read)
    traces = recorded("long-baseline"), recorded("long-workers")
    with nsysan("compare", *traces, "--max-slowdown", "5", stdout=write) as run:
        os.close(write)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 0


@pytest.mark.slow
def test_ctrl_c_in_ranks_ends_its_workers_quietly(recorded, tmp_path):
    for rank in range(16):
        (tmp_path / f"rank{rank}.sqlite").symlink_to(recorded("long-workers"))
    with nsysan("ranks", tmp_path, "--jobs", "2", "--no-cache") as run:
        wait_for(run, lambda: len(psutil.Process(run.pid).children()) >= 3)
        os.killpg(run.pid, signal.SIGINT)
        # The pipe closes only when every worker has gone.
        assert (run.communicate(timeout=PATIENCE_S)[1], run.returncode) == ("", 128 + signal.SIGINT)
