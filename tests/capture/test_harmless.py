"""A job behaves as it does without nsysan, and its recording outlives whatever happens."""

import errno
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from capture.running import PATIENCE_S, PROGRAMS, line_of, listing, query

PYTHON = ("--python", sys.executable)
LISTENS = """
import os, signal, sys, time
for name in "USR1 USR2 HUP QUIT TERM ALRM XCPU URG".split():
    signal.signal(getattr(signal, "SIG" + name), lambda n, _: os.write(1, b"heard %d\\n" % n))
print("ready", flush=True)
while not os.path.exists("done"):
    time.sleep(0.02)
"""
PREEMPTED = """
import signal, time, torch
heard = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda *_: heard.append(1))
for n, batch in enumerate(torch.utils.data.DataLoader(range(600))):
    if n == 15:
        print("ready", flush=True)
        while len(heard) < 2:
            time.sleep(0.05)
        time.sleep(3)
torch.save(batch, "model.pt")
print("saved after", len(heard), "signals")
"""
AT_A_TERMINAL = """
import os, sys, time
print("config", open(sys.argv[1]).read(), "pid", os.getpid(), flush=True)
with open("/dev/tty", "w") as terminal, open("/dev/tty") as keys:
    print("password?", file=terminal, flush=True)
    print("got", keys.readline().strip(), "end", flush=True)
"""


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
@pytest.mark.parametrize("profiler", ["nsys", "torch"])
def test_awkward_program_prints_warns_and_exits_as_it_does_alone(start, profiler):
    script = PROGRAMS / "awkward.py"
    counts = ("--warmup", "3", "--steps", "5")
    run = start(*PYTHON, "--profiler", profiler, *counts, script)
    alone = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert alone.returncode == 3
    assert alone.stdout.count("warned: awkward.py") >= 3 * 4
    assert run.finish().out == alone.stdout
    assert set(alone.stderr.splitlines()) <= set(run.err.splitlines())
    assert "_nsysan_" not in run.err
    assert "awkward exited with code 3" in run.err
    steps = run.captured()
    assert list(steps) == [3, 4, 5, 6, 7]
    assert steps[6] == ["fetch", "backward", "optimizer", "optimizer"]
    assert run.marks("loader")[0].fields["line"] == line_of("own loader", script)


def test_each_signal_reaches_the_job_once_whoever_else_gets_it(start):
    run = start(*PYTHON, "job.py", files={"job.py": LISTENS}).until("ready\n")
    nsysan, sent = psutil.Process(run.process.pid), []

    def to_all(number):
        for process in (nsysan, *nsysan.children(recursive=True)):
            process.send_signal(number)

    def to_group(number):
        os.killpg(nsysan.pid, number)

    names = ("USR1", "USR2", "XCPU", "ALRM", "HUP", "QUIT", "TERM")
    every = [getattr(signal, f"SIG{name}") for name in names]
    for send, numbers in ((nsysan.send_signal, every), (to_group, every), (to_all, every[:3])):
        for number in numbers:
            send(number)
            sent.append(f"heard {number}")
            run.wait_for(lambda: run.out.count("heard") >= len(sent))
    # Signals are answered in turn: a double would come first. A new one, since repeats can merge.
    nsysan.send_signal(signal.SIGURG)
    run.wait_for(lambda: run.out.endswith(f"heard {signal.SIGURG}\n"))
    (run.folder / "done").touch()
    assert run.finish().out.splitlines()[1:-1] == sent
    assert "job.sqlite" in run.files


def test_warning_of_a_scheduler_is_no_failure(start):
    run = start(*PYTHON, "job.py", files={"job.py": LISTENS}).until("ready\n")
    run.process.send_signal(signal.SIGUSR1)
    (run.until("heard").folder / "done").touch()
    assert "No GPU activity" in run.finish().err
    assert "interrupted" not in run.err


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
def test_job_that_slurm_preempts_in_the_capture_saves_its_checkpoint_and_its_trace(start):
    run = start(*PYTHON, "job.py", files={"job.py": PREEMPTED}).until("ready\n")
    nsysan = psutil.Process(run.process.pid)
    for number in (signal.SIGUSR1, signal.SIGCONT, signal.SIGTERM):
        for process in (nsysan, *nsysan.children(recursive=True)):
            process.send_signal(number)
    assert run.finish().out == "ready\nsaved after 2 signals\n", run.err
    assert "model.pt" in run.files
    assert list(run.captured())[:5] == [10, 11, 12, 13, 14]


def test_shell_gives_the_job_its_descriptors_its_terminal_and_ctrl_z(nsys, tmp_path):
    (tmp_path / "job.py").write_text(AT_A_TERMINAL)
    ours, theirs = pty.openpty()
    line = f"{sys.executable} -m nsysan profile --nsys {nsys} -- {sys.executable} job.py"

    def answer(keys, until, seen=b""):
        os.write(ours, keys.encode())
        while until not in seen:
            assert select.select([ours], [], [], PATIENCE_S)[0], seen
            seen += os.read(ours, 4096)
        return seen

    shell = ["bash", "--norc", "-i", "+o", "history"]
    with subprocess.Popen(shell, cwd=tmp_path, preexec_fn=lambda: os.login_tty(theirs)) as process:
        try:
            os.close(theirs)
            seen = answer(f"{line} <(printf lr=%d 1)\n", b"password?")
            assert b"config lr=1 pid" in seen
            job = psutil.Process(int(seen.partition(b" pid ")[2].split()[0]))
            answer("\x1a", b"Stopped")
            assert job.status() == psutil.STATUS_STOPPED
            answer("fg\n", b"job.py")
            assert b"got sesame end" in answer("sesame\n", b"The recording is kept")
        finally:
            process.kill()
    os.close(ours)


def test_job_is_started_under_nsys_where_sampling_needs_that(profile):
    look = "import psutil; print(input(), psutil.Process().parent().cmdline()[3])"
    run = profile("--nsys-arg=--sample=process-tree", "--", sys.executable, "-c", look, stdin="a")
    assert run.out.startswith("a ")
    assert run.out.endswith("_nsysan_launch.py\n")
    assert "No GPU activity" in run.err


def test_log_of_a_job_under_nsys_is_not_written_over(nsys, tmp_path):
    line = f"{sys.executable} -m nsysan profile --nsys {nsys} --nsys-arg=--sample=process-tree"
    script = f"({line} -- sh -c 'seq 3; seq 4 5 >&2'; echo after) >log 2>&1"
    subprocess.run(["sh", "-c", script], cwd=tmp_path, stdin=subprocess.DEVNULL)
    first, *lines, last = (tmp_path / "log").read_text().splitlines()
    assert (first.split()[0], lines[:5], last) == ("Recording", list("12345"), "after")


def test_script_that_wipes_the_output_folder_loses_no_recording(profile):
    run = profile("-o", "out", "--", "sh", "-c", "rm -r out; sleep 0.1")
    assert run.files == ["out/sh.nsys-rep", "out/sh.sqlite"]
    assert query(run.folder / "out/sh.sqlite", "SELECT count(*) FROM OSRT_API") > [(0,)]


def test_recording_goes_elsewhere_if_the_output_folder_takes_no_more(profile):
    run = profile("-o", "out", "--", "sh", "-c", "rm -r out; touch out")
    (kept,) = run.folder.glob("nsysan-kept-*")
    assert listing(kept) == ["sh.nsys-rep", "sh.sqlite"]
    assert f"{kept.name}." in run.err
    assert "No GPU activity" in run.err


@pytest.fixture
def full_disk(monkeypatch, tmp_path_factory):
    """Makes copies fail, in the folders whose paths `is_full` picks."""
    monkeypatch.setattr("tempfile.tempdir", str(temp := tmp_path_factory.mktemp("temp")))

    def fill(is_full):
        def failing(copy):
            def attempt(source, target):
                if str(target).endswith(".partial") and is_full(Path(target).absolute()):
                    raise OSError(errno.ENOSPC, "No space left on device")
                return copy(source, target)

            return attempt

        monkeypatch.setattr(os, "link", failing(os.link))
        monkeypatch.setattr(shutil, "copyfile", failing(shutil.copyfile))
        return temp

    return fill


def test_recording_that_meets_a_full_disk_is_kept_elsewhere(cli, stand_in, full_disk, tmp_path):
    temp = full_disk(lambda path: tmp_path in path.parents)
    code, out, err = cli("profile", "-o", "out", "--", "true")
    (kept,) = temp.iterdir()
    assert (code, listing(tmp_path)) == (0, [])
    assert listing(kept) == ["true.html", "true.nsys-rep", "true.sqlite"]
    assert f"Cannot write in out: No space left on device. The recording is kept in {kept}" in err
    assert "steps/s" in out


def test_recording_that_can_go_nowhere_stays_where_it_is(cli, stand_in, full_disk):
    temp = full_disk(lambda _: True)
    code, _, err = cli("profile", "--", "true")
    (report,) = temp.glob("*/*.nsys-rep")
    assert code == 2
    assert f"It is kept as {report}" in err
