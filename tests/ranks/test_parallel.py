"""Local processes, and a real Dask cluster on loopback."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import count

import pytest
from capture.running import heed_signals
from loky.backend.queues import Queue
from ranks.cluster import Cluster
from ranks.jobs import MS, Job, slow

import nsysan
from nsysan._base import cluster as _parallel_dask
from nsysan._base.pool import Lost, map_locally
from nsysan._session import ranks as _ranking


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Job(24, compute=slow([5], 40 * MS, 10 * MS)).folder(tmp_path_factory.mktemp("job"))
    (folder / "rank9.sqlite").write_text("not a trace")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    result = nsysan.ranks(folder, jobs=1)
    assert (result.straggler.rank, len(result.ranks), len(result.unreadable)) == (5, 23, 1)
    return result


@pytest.mark.slow
def test_script_without_a_main_guard_gets_the_same_result_from_processes(
    folder, expected, tmp_path
):
    script = tmp_path / "script.py"
    script.write_text(
        "import json, sys, nsysan\nprint(json.dumps(nsysan.ranks(sys.argv[1], jobs=2).to_dict()))"
    )
    done = subprocess.run([sys.executable, script, folder], capture_output=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (expected.to_dict(), b"")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_dead_local_worker_loses_only_its_file(number):
    items = [signal.SIGCHLD, number, signal.SIGCHLD, signal.SIGCHLD]  # it ignores SIGCHLD
    results = map_locally(signal.raise_signal, items, 1, lambda: None)
    assert [isinstance(result, Lost) for result in results] == [False, True, False, False]


def test_ctrl_c_that_meets_a_starting_worker_prints_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal, sys\n"
        "if '--process-name' in sys.orig_argv: signal.raise_signal(signal.SIGINT)"
    )
    script = (
        "from nsysan._base import pool;"
        "print(*(type(each).__name__ for each in pool.map_locally(abs, [1], 1, lambda: None)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        preexec_fn=heed_signals,
    )
    assert (done.stdout, done.stderr) == ("Lost\n", "")


def test_no_thread_of_a_pool_is_left_for_the_exit_to_cut_off(monkeypatch):
    feed, feeders = Queue._feed, []

    def linger(*args):
        feeders.append(threading.current_thread())
        feed(*args)
        time.sleep(0.2)

    monkeypatch.setattr(Queue, "_feed", staticmethod(linger))
    assert map_locally(abs, [-1], 1, lambda: None) == [1]
    assert [each.is_alive() for each in feeders] == [False]


def test_what_a_worker_prints_stays_out_of_results_and_stdout(capfd):
    assert map_locally(partial(os.write, 1), [b"noise"], 1, lambda: None) == [5]
    assert capfd.readouterr() == ("", "noise")


def test_worker_draws_no_progress_on_the_terminal_it_shares():
    script = (
        "from nsysan._base import pool, progress; import operator; owns = progress._owns_terminal;"
        "print(owns(), pool.map_locally(operator.call, [owns], 1, lambda: None))"
    )
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        said = subprocess.check_output([sys.executable, "-c", script], stderr=terminal)
    assert said == b"True [False]\n"


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.stop()


def after_file(number, act, monkeypatch):
    done = count(1)
    monkeypatch.setattr(_ranking, "advance", lambda _: next(done) == number and act())


def test_cluster_gives_the_local_result_even_if_a_worker_is_killed(
    cluster, folder, expected, cli, monkeypatch
):
    doomed, _ = cluster.workers(2)
    monkeypatch.chdir(folder)  # the workers are elsewhere
    code, out, _ = cli("ranks", ".", "--json", "--scheduler", cluster.address)
    assert (code, json.loads(out)) == (0, expected.to_dict())

    held = []

    def kill():
        # Frozen first, so that what it is seen to hold is what it dies with.
        doomed.send_signal(signal.SIGSTOP)
        held.extend(cluster.tasks_of(doomed))
        doomed.kill()

    after_file(1, kill, monkeypatch)
    assert nsysan.ranks(folder, scheduler=cluster.address, cache=False) == expected
    assert (doomed.wait(10), len(held) > 0) == (-signal.SIGKILL, True)


def test_cluster_without_workers_and_then_without_its_scheduler(cluster, folder, monkeypatch):
    monkeypatch.setattr(_parallel_dask, "PATIENCE_S", 0)
    with pytest.raises(nsysan.NsysanError, match="has had no worker"):
        nsysan.ranks(folder, scheduler=cluster.address)

    monkeypatch.setattr(_parallel_dask, "PATIENCE_S", 60)
    monkeypatch.setattr(_parallel_dask, "CONNECT_S", 3)
    cluster.workers(1)
    after_file(1, cluster.scheduler.kill, monkeypatch)
    with pytest.raises(nsysan.NsysanError, match="Lost the Dask scheduler"):
        nsysan.ranks(folder, scheduler=cluster.address)


def test_address_without_a_scheduler(folder, cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(_parallel_dask, "CONNECT_S", 0.5)
    with socket.socket() as held:  # bound, so nobody else's, but not listening
        held.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{held.getsockname()[1]}", "no-such-scheme://", ""):
            code, _, err = cli("ranks", folder, "--scheduler", address)
            assert (code, "tcp://HOST:8786" in err) == (2, True)


def test_dask_not_installed(folder, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, err = cli("ranks", folder, "--scheduler", "no-such-scheme://")
    assert (code, "nsysan[dask]" in err) == (2, True)


def test_jobs_are_held_to_the_memory_that_a_scheduler_allows(folder, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr("nsysan._base.memory._cgroup_room", lambda: [700 * 2**20])
    assert _ranking._affordable_jobs(list(folder.iterdir())) == 3
