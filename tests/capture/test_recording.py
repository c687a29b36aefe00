"""The traps of wrapping nsys, under the real one.

These programs use no GPU, so a run that records well still ends with "No GPU activity".
"""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest
from capture.running import PATIENCE_S, QUICK, heed_signals, query

PYTHON = ("--python", sys.executable)
WAITS = "import time; print('ready', flush=True); time.sleep(600)"
STUBBORN = """
import signal, time
signal.signal(signal.SIGINT, lambda *_: print("heard", flush=True))
print("ready", flush=True)
time.sleep(600)
"""
AT_A_TERMINAL = """
import os, signal, time
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
print("got", input(), os.isatty(1), os.isatty(2), "ready", flush=True)
for _ in range(1200):
    time.sleep(0.05)
    if heard:
        break
time.sleep(0.5)
print("heard", len(heard), "times")
"""
ECHO = """
import json, os, sys
print(json.dumps([sys.argv[1:], sys.stdin.read(), os.environ.get("TMPDIR")]))
print("to stderr", file=sys.stderr)
"""
ARGUMENTS = ["--steps", "", "a b", "%p", "$HOME", "'\"", "--", "é"]


@pytest.fixture(scope="module")
def echo(profile, tmp_path_factory):
    temp = tmp_path_factory.mktemp("temp")
    run = profile(
        *(*PYTHON, "v1.2 %p.sqlite.py", "-o", "new %q{X}/deep", "--", *ARGUMENTS),
        files={"v1.2 %p.sqlite.py": ECHO},
        stdin="typed",
        env={"TMPDIR": str(temp)},
    )
    return run, temp


def test_program_gets_its_arguments_stdin_and_tmpdir_and_stdout_is_its_alone(echo):
    run, temp = echo
    assert json.loads(run.out) == [ARGUMENTS, "typed", str(temp)]
    assert "to stderr\n" in run.err


def test_names_are_literal_and_the_folder_is_made(echo):
    stem = "new %q{X}/deep/v1.2 %p.sqlite"
    assert echo[0].files == [f"{stem}.nsys-rep", f"{stem}.sqlite", "v1.2 %p.sqlite.py"]


def test_nothing_is_left_in_the_temporary_folder(echo):
    assert list(echo[1].iterdir()) == []


def test_recording_without_gpu_work_is_kept_but_is_no_success(echo):
    run, _ = echo
    assert run.code == 2
    assert "No GPU activity" in run.err
    assert "The recording is kept" in run.err


def test_program_that_is_not_python_is_recorded_whole_with_a_note(profile):
    run = profile("--", "sleep", "0.1")
    assert [note.fields["id"] for note in run.marks("note")] == ["no_steps"]
    assert "the whole run was recorded" in run.err
    longest = query(run.folder / "sleep.sqlite", "SELECT max(end - start) FROM OSRT_API")
    assert longest[0][0] >= 0.1e9


@pytest.mark.parametrize(
    ("script", "told"),
    [("exit 1", "exited with code 1"), ("kill -KILL $$", "was killed by signal 9")],
)
def test_failure_is_passed_on_and_the_trace_kept(profile, script, told):
    run = profile("--", "sh", "-c", script)
    assert run.code == 1
    assert f"error: sh {told}" in run.err
    assert run.files == ["sh.nsys-rep", "sh.sqlite"]


def test_flag_that_nsys_refuses_is_not_blamed_on_the_program(profile):
    run = profile("--nsys-arg=--no-such-flag=1", "--", "true")
    assert (run.code, run.files) == (2, [])
    assert "nsys could not start true" in run.err
    assert "no-such-flag" in run.err


def test_file_that_cannot_be_executed_is_bad_usage(profile, tmp_path):
    program = tmp_path / "job"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    run = profile("--", program)
    assert (run.code, run.files) == (2, [])
    assert f"Cannot run {program}" in run.err
    assert "It is kept" not in run.err


def test_no_report_is_an_error_and_the_earlier_run_is_neither_read_nor_lost(profile):
    earlier = {"true.nsys-rep": "old", "true.sqlite": "old"}
    run = profile("--no-hook", "--force", "--", "true", files=earlier)
    assert run.code == 2
    assert "has to call cudaProfilerStart itself" in run.err
    assert {name: (run.folder / name).read_text() for name in run.files} == earlier


def test_no_hook_leaves_python_and_the_trace_alone(profile):
    look = "import os, sys; print('nsysan_hook' in str([sys.modules, os.environ]))"
    run = profile("--no-hook", "--whole", "--", sys.executable, "-c", look)
    assert run.out == "False\n"
    (trace,) = run.folder.glob("*.sqlite")
    tables = {name for (name,) in query(trace, "SELECT name FROM sqlite_master")}
    assert "OSRT_API" in tables
    assert b"nsysan.v1" not in trace.read_bytes()


def test_child_left_behind_does_not_hold_up_the_result(profile):
    run = profile("--", "sh", "-c", "sleep 600 & echo $!")
    if psutil.pid_exists(orphan := int(run.out)):
        os.kill(orphan, signal.SIGKILL)
    assert run.files == ["sh.nsys-rep", "sh.sqlite"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "scheduler"])
def test_signal_ends_the_program_and_keeps_the_trace(start, number):
    run = start(*PYTHON, "job.py", files={"job.py": WAITS}).until("ready\n")
    run.process.send_signal(number)
    assert run.finish().code == 1
    assert (
        "job was interrupted before any step was captured. What was recorded is in job.sqlite"
        in run.err
    )
    assert run.files == ["job.nsys-rep", "job.py", "job.sqlite"]
    assert ("KeyboardInterrupt" in run.err) == (number == signal.SIGINT)


def test_second_ctrl_c_kills_a_program_that_ignored_the_first(start):
    run = start(*PYTHON, "job.py", files={"job.py": STUBBORN}).until("ready\n")
    run.process.send_signal(signal.SIGINT)
    run.until("heard").process.send_signal(signal.SIGINT)
    assert run.finish().code == 1
    assert run.out == "ready\nheard\n"
    assert run.files == ["job.nsys-rep", "job.py", "job.sqlite"]


def test_runs_at_the_same_time_share_neither_a_name_nor_marks(start, tmp_path):
    runs = [start("-o", tmp_path, "--", "sleep", "0.5") for _ in range(2)]
    assert [run.finish().code for run in runs] == [2, 2]
    for name in ("sleep.sqlite", "sleep-2.sqlite"):
        starts = "SELECT count(*) FROM NVTX_EVENTS WHERE text = 'startup'"
        assert query(tmp_path / name, starts) == [(1,)]


def test_terminal_stays_a_terminal_and_its_ctrl_c_reaches_the_program_once(nsys, tmp_path):
    (tmp_path / "job.py").write_text(AT_A_TERMINAL)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nsysan", "profile", "--nsys", nsys, QUICK, *PYTHON, "job.py"]

    env = os.environ | {"TERM": "xterm"}

    def take_terminal():
        heed_signals()
        os.login_tty(theirs)

    def read_until(text, seen=b""):
        while text not in seen:
            assert select.select([ours], [], [], PATIENCE_S)[0], seen
            seen += os.read(ours, 4096)
        return seen

    with subprocess.Popen(command, cwd=tmp_path, env=env, preexec_fn=take_terminal) as process:
        os.close(theirs)
        os.write(ours, b"typed\n")
        before = read_until(b"ready")
        assert b"got typed True True" in before
        os.write(ours, b"\x03")
        after = read_until(b"was interrupted")
    os.close(ours)
    assert b"heard 1 times" in after
    assert b"Starting nsys" in before
    assert after.index(b"Waiting for nsys") < after.index(b"Exporting the report")
    assert process.returncode == 1
    assert (tmp_path / "job.sqlite").exists()
