"""A real Dask scheduler and workers, on loopback only."""

import json
import os
import subprocess
import sys
import time


class Cluster:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        contact = folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", "--scheduler-file", contact
        )
        deadline = time.monotonic() + 120
        while not (contact.exists() and contact.read_text().endswith("}")):
            if self.scheduler.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError("The Dask scheduler did not start.")
            time.sleep(0.05)
        self.address = json.loads(contact.read_text())["address"]

    def workers(self, number):
        from distributed import Client

        flags = ["--nthreads=1", "--no-nanny", "--dashboard-address=127.0.0.1:0"]
        workers = [self._start("worker", self.address, *flags) for _ in range(number)]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(number, timeout=120)
            self.addresses = {pid: address for address, pid in client.run(os.getpid).items()}
        return workers

    def tasks_of(self, worker):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            return client.processing()[self.addresses[worker.pid]]

    def _start(self, role, *flags):
        command = [sys.executable, "-m", "dask", role, "--host=127.0.0.1", "--no-dashboard", *flags]
        own = os.environ | {
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            # For so long the scheduler tries to fetch a result from a dead worker.
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",
            "DASK_LOGGING__DISTRIBUTED": "warning",
            "XDG_CACHE_HOME": str(self.folder),
        }
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=own))
        return self.started[-1]

    def stop(self):
        for process in self.started:
            process.kill()
            process.wait()
