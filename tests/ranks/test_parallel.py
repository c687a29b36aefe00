"""Local processes, and a real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import pytest
from ranks.jobs import MS, Job, slow

import nsysan
from nsysan import _parallel_dask, _ranking
from nsysan._analysis.options import Options
from nsysan._parallel import Lost, map_locally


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


def test_script_without_a_main_guard_gets_the_same_result_from_processes(
    folder, expected, tmp_path
):
    script = tmp_path / "script.py"
    script.write_text(
        "import json, sys, nsysan\nprint(json.dumps(nsysan.ranks(sys.argv[1], jobs=2).to_dict()))"
    )
    done = subprocess.run([sys.executable, script, folder], capture_output=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (expected.to_dict(), b"")


def test_dead_local_worker_loses_only_its_file():
    # The worker ignores SIGCHLD and dies of SIGKILL.
    items = [signal.SIGCHLD, signal.SIGKILL, signal.SIGCHLD, signal.SIGCHLD]
    results = map_locally(signal.raise_signal, items, 1, lambda: None)
    assert [isinstance(result, Lost) for result in results] == [False, True, False, False]


def test_what_a_worker_prints_stays_out_of_results_and_stdout(capfd):
    assert map_locally(partial(os.write, 1), [b"noise"], 1, lambda: None) == [5]
    assert capfd.readouterr() == ("", "noise")


class Cluster:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        contact = folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", "--scheduler-file", contact
        )
        deadline = time.monotonic() + 120
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert self.scheduler.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        self.address = json.loads(contact.read_text())["address"]

    def workers(self, count):
        from distributed import Client

        flags = ["--nthreads=1", "--no-nanny", "--dashboard-address=127.0.0.1:0"]
        workers = [self._start("worker", self.address, *flags) for _ in range(count)]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)
        return workers

    def _start(self, role, *flags):
        command = [sys.executable, "-m", "dask", role, "--host=127.0.0.1", "--no-dashboard", *flags]
        own = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=own))
        return self.started[-1]

    def stop(self):
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.stop()


def killing(process, after):
    def progress(done, total):
        if done == after:
            process.kill()

    return progress


def test_cluster_gives_the_local_result_even_if_a_worker_is_killed(
    cluster, folder, expected, cli, monkeypatch
):
    doomed, _ = cluster.workers(2)
    monkeypatch.chdir(folder)  # the workers are elsewhere
    code, out, _ = cli("ranks", ".", "--json", "--scheduler", cluster.address)
    assert (code, json.loads(out)) == (0, expected.to_dict())

    progress = killing(doomed, after=2)
    result = _ranking.ranks([folder], Options(), scheduler=cluster.address, progress=progress)
    assert doomed.wait(10) == -signal.SIGKILL
    assert result == expected


def test_cluster_without_workers_and_then_without_its_scheduler(cluster, folder, monkeypatch):
    monkeypatch.setattr(_parallel_dask, "PATIENCE_S", 0)
    with pytest.raises(nsysan.NsysanError, match="has had no worker"):
        nsysan.ranks(folder, scheduler=cluster.address)

    monkeypatch.setattr(_parallel_dask, "PATIENCE_S", 60)
    monkeypatch.setattr(_parallel_dask, "CONNECT_S", 3)
    cluster.workers(1)
    progress = killing(cluster.scheduler, after=1)
    with pytest.raises(nsysan.NsysanError, match="Lost the Dask scheduler"):
        _ranking.ranks([folder], Options(), scheduler=cluster.address, progress=progress)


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
    code, _, err = cli("ranks", folder, "--scheduler", "unused")
    assert (code, "nsysan[dask]" in err) == (2, True)
