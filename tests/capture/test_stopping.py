"""Ending a job, by --stop-after-capture or by SIGTERM, under the real nsys."""

import signal
import sys
from contextlib import suppress

import psutil
import pytest
from capture.running import PROGRAMS

PYTHON = ("--python", sys.executable)
STOP = ("--stop-after-capture", "--warmup", "2", "--steps", "3")
SAVES = """
import os, sys, threading, time, torch
def save(n):
    with open("last.pt", "wb", buffering=0) as file:
        for part in (b"step ", b"%d " % n, b"whole"):
            file.write(part)
            time.sleep(0.4)
for n, batch in enumerate(torch.utils.data.DataLoader(range(10**6))):
    print("step", n)
    if sys.argv[1] == "loop":
        save(n)
    elif n == 4:
        threading.Thread(target=save, args=(n,), daemon=True).start()
"""
OUTLIVES = """
import signal, time, torch
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
for n, batch in enumerate(torch.utils.data.DataLoader(range(40))):
    if n == 1:
        print("ready", flush=True)
        while not heard:
            time.sleep(0.05)
print("finished")
"""


def of_nsys(run):
    found = []
    for process in psutil.process_iter(["name", "cwd"]):
        with suppress(psutil.Error):
            temp = process.environ().get("TMPDIR", "")
            if process.info["name"].startswith("nsys") and temp.startswith(str(run.temp)):
                found.append(process)
    return found


@pytest.fixture
def warming_up(start, tmp_path):
    def begin(job):
        run = start(*PYTHON, "job.py", files={"job.py": job}, env={"TMPDIR": str(tmp_path)})
        run.temp = tmp_path
        return run.until("ready\n")

    return begin


@pytest.mark.parametrize("where", ["loop", "thread"])
def test_job_is_stopped_between_two_steps_with_its_save_whole(profile, where):
    script = f'{sys.executable} job.py {where}; echo "the next command"'
    run = profile(*STOP, "--", "sh", "-c", script, files={"job.py": SAVES})
    assert (run.folder / "last.pt").read_bytes() == b"step 4 whole"
    assert run.out.endswith("step 4\n")
    assert list(run.captured()) == [2, 3, 4]


@pytest.mark.parametrize("profiler", ["nsys", "torch"])
def test_torchrun_is_stopped_without_a_traceback(profile, profiler):
    launch = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone")
    job = ("--local-addr=127.0.0.1", PROGRAMS / "train.py", "--epochs", "10000000")
    run = profile(
        *STOP, "--profiler", profiler, "--", *launch, *job, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert "Ending the job" in run.err
    assert "Traceback" not in run.err
    assert run.code != 1
    assert not [
        each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(run.folder)
    ]


def test_sigterm_in_the_warm_up_is_no_capture_and_leaves_no_agent(warming_up):
    run = warming_up(OUTLIVES.replace("signal.SIGTERM", "signal.SIGUSR1"))
    assert of_nsys(run)
    for process in {*of_nsys(run), psutil.Process(run.process.pid)}:
        process.terminate()
    assert run.finish().code == 1
    assert "interrupted before any step was captured" in run.err
    assert [note.fields["id"] for note in run.marks("note")] == ["too_few_steps"]
    assert of_nsys(run) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_steps_are_called_captured_only_if_nsys_lived_to_record_them(warming_up, number):
    run = warming_up(OUTLIVES)
    for process in of_nsys(run):
        process.send_signal(number)
    run.process.terminate()
    assert run.finish().out == "ready\nfinished\n"
    assert of_nsys(run) == []
    if number == signal.SIGTERM:
        assert len(run.captured()) >= 20
    else:
        assert "nsys was ended" in run.err
        assert "Captured" not in run.err
        assert "Once the importer works" not in run.err
