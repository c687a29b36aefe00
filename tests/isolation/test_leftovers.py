"""No connection leaves a trial, and nothing of it outlives nsysan."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow
CALLS_OUT = """
import os, socket, sys
def reaches(family, kind, address):
    with socket.socket(family, kind) as link:
        try:
            link.sendto(b"run", address) if kind == socket.SOCK_DGRAM else link.connect(address)
        except OSError:
            return False
    return True
reaches(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", int(sys.argv[1])))
reaches(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", int(sys.argv[2])))
reaches(socket.AF_UNIX, socket.SOCK_STREAM, sys.argv[3])
reaches(socket.AF_UNIX, socket.SOCK_STREAM, "\\0" + sys.argv[3])
own = socket.create_server(("127.0.0.1", 0))
print(reaches(socket.AF_INET, socket.SOCK_STREAM, own.getsockname()), os.environ["WANDB_MODE"])
"""
LEAVES_THINGS = """
import ctypes, os, subprocess, sys, tempfile, time
libc = ctypes.CDLL(None)
assert libc.shm_open(b"/" + sys.argv[1].encode(), os.O_CREAT | os.O_RDWR, 0o600) >= 0
assert libc.shmget(int(sys.argv[2]), 4096, 0o1600) >= 0
tempfile.mkdtemp()
subprocess.Popen(["sh", "-c", "env -i setsid sleep 9" + sys.argv[2] + " &"])
time.sleep(600)
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def was_called(server):
    server.setblocking(False)
    try:
        server.recv(9) if server.type == socket.SOCK_DGRAM else server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("allowed", [False, True])
def test_a_job_reaches_its_own_servers_and_others_only_if_allowed(host, allowed):
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        path = str(host.root / "s")
        local = [
            stack.enter_context(socket.create_server(name, family=socket.AF_UNIX))
            for name in (path, "\0" + path)
        ]
        host.env["WANDB_MODE"] = "online"
        ports = (each.getsockname()[1] for each in (tcp, udp))
        said = host.python(CALLS_OUT, *ports, path, flags=["--network"] * allowed)
        assert said == ["True disabled"]
        assert list(map(was_called, (tcp, udp, *local))) == [allowed] * 4


def test_a_job_that_fails_for_want_of_the_network_is_told_the_flag(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            f"import socket\nif socket.socket().connect_ex({server.getsockname()}): exit('no data')"
        )
        assert "--allow-network" in host.trial(sys.executable, "-c", code)["failure"]
    assert "network" not in host.trial(sys.executable, "-c", "exit('no data')")["failure"]


def test_a_rank_that_connects_too_early_is_not_said_to_have_used_the_network(host):
    code = (
        "import os, socket\n"
        "store = socket.socket(); store.bind(('127.0.0.1', 0))\n"
        "assert socket.socket().connect_ex(store.getsockname())\n"
        "os.abort()"
    )
    failure = host.trial(sys.executable, "-c", code)["failure"]
    assert "signal 6" in failure and "tried to use the network" not in failure


@pytest.mark.parametrize("kind", ["as_it_is", "user", "old"])
def test_a_job_cannot_kill_the_users_real_run(new_host, kind):
    host = new_host(kind)
    with subprocess.Popen(["sleep", "60"]) as real:
        host.trial("sh", "-c", f"kill {real.pid}")
        assert real.poll() is None
        real.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGQUIT])
def test_nothing_outlives_a_tune_that_is_killed(host, number):
    name, key = f"nsysan-test-{os.urandom(4).hex()}", str(int.from_bytes(os.urandom(3)) + 10**8)
    job = (sys.executable, "-c", LEAVES_THINGS, name, key)

    def running(word):
        return [p for p in psutil.process_iter(["cmdline"]) if word in (p.info["cmdline"] or ())]

    with subprocess.Popen(
        [
            "sh",
            "-c",
            'ulimit -c 0; exec "$@"',
            "sh",
            *host.command("-m", "nsysan", "tune", "--", *job),
        ],
        cwd=host.project,
        env=host.env,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),
    ) as tune:
        until(lambda: running("9" + key))
        os.killpg(tune.pid, number)
    until(lambda: not list(host.temp.iterdir()))
    assert running(name) == running("9" + key) == []
    assert not Path("/dev/shm", name).exists()
    assert key not in Path("/proc/sysvipc/shm").read_text()


def test_a_standby_is_frozen_and_does_not_outlive_nsysan(host):
    word, before = f"waits-{os.urandom(4).hex()}", host.snapshot()

    def jobs():
        return [
            p for p in psutil.process_iter(["cmdline"]) if [word] == (p.info["cmdline"] or [])[3:]
        ]

    command = host.command(Path(__file__).parent / "programs/standbys.py", word)
    with subprocess.Popen(command, cwd=host.project, env=host.env, stdout=subprocess.PIPE) as tune:
        assert tune.stdout.readline().decode().strip() == host.level
        until(lambda: sum(each.status() == psutil.STATUS_STOPPED for each in jobs()) == 2)
        assert len(jobs()) == 3
        tune.kill()
    until(lambda: not list(host.temp.iterdir()))
    assert not jobs() and host.snapshot() == before


def test_nsys_records_inside_a_trial(host):
    before = host.snapshot()
    failure = host.trial(sys.executable, "-m", "nsysan", "profile", "--", "sleep", "0.1")["failure"]
    assert "Wrote sleep.nsys-rep and sleep.sqlite" in failure  # Only a GPU is missing.
    assert host.snapshot() == before
    assert not [each for each in Path("/tmp").glob("injection_config*") if each.is_symlink()]
