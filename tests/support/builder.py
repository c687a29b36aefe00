"""Build an nsys export from a timeline. Times are integer nanoseconds; every call chains.

`thread` is a thread id, by default the main thread of `pid`. GPU work takes:
    stream, device, pid   where it ran
    launch=(start, end)   also writes its CUDA call, on `thread`, named `api`
    launch=BEFORE         it was launched before the capture began
    correlation=ID        ties it to `.call(..., correlation=ID)`; keep ID from 2 to 999
Any other keyword sets the export's column of that name.
"""

import json
import random
import sqlite3
from collections import defaultdict
from contextlib import closing
from itertools import count

import nsysan
from support.schema import COLUMNS, CUPTI, declare

PID = 100
BEFORE = "before the capture"
PAGEABLE, PINNED, DEVICE = 0, 1, 2


def global_id(pid, thread=0):
    return 1 << 48 | pid << 24 | thread


class TraceBuilder:
    def __init__(self, folder):
        self._folder = folder
        self._rows = defaultdict(list)
        self._strings = {}
        self._domains = {}
        self._gpus = {}  # (pid, CUDA device): physical GPU
        self._gpu_name = "NVIDIA H200"
        self._ids = count(1000)
        self._files = count()
        self._dropped = set()
        self._statements = []
        self._seed = None
        self._shift = 0
        self._duration = None

    # GPU work

    def kernel(self, start, end, name="kernel", grid=1, api="cudaLaunchKernel_v7000", **more):
        x, y, z = (grid, 1, 1) if isinstance(grid, int) else grid
        name = self._string(name)
        own = {"demangledName": name, "shortName": name, "gridX": x, "gridY": y, "gridZ": z}
        return self._op("KERNEL", start, end, api, **own | more)

    def h2d(self, start, end, pinned=False, **more):
        return self.copy(start, end, 1, PINNED if pinned else PAGEABLE, DEVICE, **more)

    def d2h(self, start, end, pinned=False, **more):
        return self.copy(start, end, 2, DEVICE, PINNED if pinned else PAGEABLE, **more)

    def d2d(self, start, end, **more):
        return self.copy(start, end, 8, DEVICE, DEVICE, **more)

    def copy(self, start, end, kind, source=DEVICE, target=DEVICE, bytes=2**20, **more):
        """`kind`, `source` and `target` are the export's copyKind, srcKind and dstKind."""
        own = {"copyKind": kind, "srcKind": source, "dstKind": target, "bytes": bytes}
        own |= {"copyCount": 1, "api": "cudaMemcpyAsync_v3020"}
        return self._op("MEMCPY", start, end, **own | more)

    def memset(self, start, end, bytes=4, api="cudaMemsetAsync_v3020", **more):
        return self._op("MEMSET", start, end, api, bytes=bytes, **more)

    def graph(self, start, end, api="cudaGraphLaunch_v10000", **more):
        return self._op("GRAPH_TRACE", start, end, api, graphId=1, graphExecId=1, **more)

    def stream_wait(self, stream, on, record, wait, device=0, pid=PID, thread=None):
        """`stream` waits for an event of stream `on`; `record` and `wait` are the calls' times."""
        recorded, waited = next(self._ids), next(self._ids)
        self.call("cudaEventRecord_v3020", *record, thread, pid, recorded)
        self.call("cudaStreamWaitEvent_v3020", *wait, thread, pid, waited)
        event = {"eventId": 1, "eventSyncId": recorded}
        self.row(CUPTI + "CUDA_EVENT", **_place(device, on, pid, recorded), **event)
        own = _place(device, stream, pid, waited) | event
        return self.row(CUPTI + "SYNCHRONIZATION", start=wait[0], end=wait[1], syncType=2, **own)

    # The host

    def call(self, name, start, end, thread=None, pid=PID, correlation=None):
        """A CUDA runtime or driver call."""
        own = {"correlationId": correlation or next(self._ids), "returnValue": 0}
        own["eventClass"] = int(not name.startswith("cuda"))
        return self._span(CUPTI + "RUNTIME", name, start, end, thread, pid, own)

    def os(self, name, start, end, thread=None, pid=PID, stack=()):
        """An OS call. `stack` lists symbols, innermost first."""
        chain = next(self._ids) if stack else 0
        for depth, symbol in enumerate(stack):
            self.row("OSRT_CALLCHAINS", id=chain, symbol=self._string(symbol), stackDepth=depth)
        own = {"callchainId": chain, "nestingLevel": 0}
        return self._span("OSRT_API", name, start, end, thread, pid, own)

    def overhead(self, start, end, name="CUPTI Buffer flush", type=None, thread=None, pid=PID):
        own = {"overheadType": type}
        return self._span("PROFILER_OVERHEAD", name, start, end, thread, pid, own)

    def range(self, name, start, end, start_end=False, **more):
        """An NVTX range. Takes `thread`, `pid`, `domain` (a name) and `registered`."""
        return self._nvtx(60 if start_end else 59, name, start, end, **more)

    def mark(self, text, time, **more):
        return self._nvtx(34, text, time, None, **more)

    def python(self, time, *stack, thread=None, pid=PID):
        """A Python sample. Each frame is (function, file, line), the innermost first."""
        frames = [
            {"Function": self._string(f), "File": self._string(p), "Line": n} for f, p, n in stack
        ]
        text = json.dumps({"Python Periodic Sampling": {"Frames": frames}})
        own = {"eventType": 34, "globalTid": global_id(pid, thread or pid), "jsonText": text}
        return self.row("NVTX_EVENTS", start=time, **own)

    def thread_name(self, thread, name, pid=PID):
        own = {"nameId": self._string(name), "globalTid": global_id(pid, thread)}
        return self.row("ThreadNames", priority=20, **own)

    def process_name(self, pid, name):
        return self.row("PROCESSES", globalPid=global_id(pid), pid=pid, name=name)

    # Facts about the recording

    def diagnostic(self, text, severity=2):
        return self.row("DIAGNOSTIC_EVENT", timestamp=0, severity=severity, text=text)

    def capture_range(self):
        text = "Profiling started due to cudaProfilerStart API invoked in the application."
        return self.diagnostic(text, severity=1)

    def os_traced(self):
        """OS calls were being recorded, even if there is none."""
        return self.row("META_DATA_CAPTURE", name="CAPTURE_EVENT_TYPE", value="OSRuntime")

    def session_start(self, epoch_ns):
        return self.row("TARGET_INFO_SESSION_START_TIME", utcEpochNs=epoch_ns)

    def cpu_cores(self, cores):
        return self.row("TARGET_INFO_SYSTEM_ENV", name="CpuCores", value=str(cores))

    def duration(self, length):
        """The capture's length, by default up to the last event."""
        self._duration = length
        return self

    def gpu_name(self, name):
        self._gpu_name = name
        return self

    def physical_gpu(self, gpu, pid=PID, device=0):
        """What `pid` calls `device` is this GPU. By default the numbers are the same."""
        self._gpus[pid, device] = gpu
        return self

    # The file

    def row(self, table, **values):
        """Any row of a table in `support.schema`."""
        self._rows[table].append(values)
        return self

    def drop(self, table, column=None):
        """Leave out a table or a column. The CUPTI_ACTIVITY_KIND_ prefix is optional."""
        table = table if table in COLUMNS else CUPTI + table
        assert column in (None, *COLUMNS[table])
        self._dropped.add((table, column))
        return self

    def sql(self, script):
        """Run on the finished file."""
        self._statements.append(script)
        return self

    def shuffle(self, seed):
        self._seed = seed
        return self

    def shift(self, by):
        self._shift = by
        return self

    def write(self, path=None):
        path = path or self._folder / f"trace{next(self._files) or ''}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
            for table, rows in (self._implied_rows() | self._rows).items():
                if (table, None) not in self._dropped:
                    self._write_table(db, table, rows)
            db.commit()
            db.executescript(";".join(self._statements))
        return path

    def open(self):
        return nsysan.open(self.write())

    def events(self):
        """The model, as the reader gives it."""
        from nsysan._formats import registry

        return registry.read(self.write())

    def _write_table(self, db, table, rows):
        unknown = set().union(*rows) - set(COLUMNS[table])
        assert not unknown, f"{table} has no column {unknown}"
        columns = [c for c in COLUMNS[table] if (table, c) not in self._dropped]
        if self._seed is not None:
            rows = random.Random(self._seed).sample(rows, len(rows))
        db.execute(f"CREATE TABLE {table} ({', '.join(declare(table, c) for c in columns)})")
        slots = [f"? + {self._shift}" if c in ("start", "end") else "?" for c in columns]
        values = (tuple(map(row.get, columns)) for row in rows)
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join(slots)})", values)

    def _implied_rows(self):
        ends = (row.get("end") or 0 for rows in self._rows.values() for row in rows)
        duration = self._duration or max(ends, default=0) + self._shift
        implied = {
            "StringIds": [{"id": id_, "value": text} for text, id_ in self._strings.items()],
            "ANALYSIS_DETAILS": [{"duration": duration}],
            "META_DATA_EXPORT": [{"name": "EXPORT_PRODUCT_VERSION", "value": "2025.3.2.0"}],
        }
        if self._gpus:
            gpus = sorted(set(self._gpus.values()))
            implied["TARGET_INFO_GPU"] = [{"id": id_, "name": self._gpu_name} for id_ in gpus]
            implied["TARGET_INFO_CUDA_DEVICE"] = [
                {"gpuId": gpu, "cudaId": cuda, "pid": pid}
                for (pid, cuda), gpu in self._gpus.items()
            ]
        return implied

    def _string(self, text):
        return self._strings.setdefault(text, len(self._strings))

    def _op(self, table, start, end, api, stream=7, device=0, pid=PID, thread=None, **more):
        launch, correlation = more.pop("launch", None), more.pop("correlation", None)
        if launch == BEFORE:
            correlation = 1
        elif launch:
            correlation = correlation or next(self._ids)
            self.call(api, *launch, thread, pid, correlation)
        self._gpus.setdefault((pid, device), device)
        own = _place(device, stream, pid, correlation) | more
        return self.row(CUPTI + table, start=start, end=end, **own)

    def _span(self, table, name, start, end, thread, pid, own):
        own |= {"nameId": self._string(name), "globalTid": global_id(pid, thread or pid)}
        return self.row(table, start=start, end=end, **own)

    def _nvtx(self, kind, text, start, end, thread=None, pid=PID, domain=None, **more):
        if domain and (pid, domain) not in self._domains:
            self._domains[pid, domain] = id_ = 1 + sum(p == pid for p, _ in self._domains)
            self._nvtx(75, domain, 0, None, pid=pid, domainId=id_)
        own = {"textId": self._string(text)} if more.pop("registered", False) else {"text": text}
        own |= {"eventType": kind, "globalTid": global_id(pid, thread or pid)}
        own["domainId"] = self._domains.get((pid, domain), 0)
        return self.row("NVTX_EVENTS", start=start, end=end, **own | more)


def _place(device, stream, pid, correlation):
    return {
        "deviceId": device,
        "contextId": 1,
        "streamId": stream,
        "correlationId": correlation,
        "globalPid": global_id(pid),
    }
