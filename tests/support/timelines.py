"""A timeline that several test files start from, and plain views of what is read."""

import json
from dataclasses import fields

from nsysan._model.events import Table
from nsysan._model.options import Options
from nsysan._session.loading import Source

HOOK = "nsysan.v1"


def training(trace, steps=4):
    """A small job that fills every table the reader knows. Each step is 100 µs long:

    compute 40 µs, communication 10 µs, copy 12 µs.
    """
    trace.capture_range().session_start(1_700_000_000 * 10**9).cpu_cores(8).os_traced()
    trace.thread_name(2, "pt_autograd_0").process_name(101, "pt_data_worker")
    loader = {"id": 1, "file": "train.py", "line": 3, "num_workers": 0}
    trace.mark(f"loader {json.dumps(loader)}", 0, domain=HOOK)
    for step in range(steps):

        def at(*microseconds, step=step):
            return tuple(1000 * (100 * step + time) for time in microseconds)

        trace.range(f"step {step}", *at(0, 99), registered=True)
        trace.range('fetch {"loader": 1}', *at(1, 10), domain=HOOK)
        trace.os("sem_wait", *at(2, 8), stack=["sem_wait", "PyEval_RestoreThread"])
        trace.h2d(*at(12, 22), stream=8, launch=at(11, 23))
        trace.stream_wait(7, on=8, record=at(24, 25), wait=at(25, 26))
        trace.overhead(*at(26, 27))
        trace.memset(*at(30, 32), launch=at(28, 29))
        trace.kernel(*at(32, 62), name="gemm", grid=8, launch=at(30, 31))
        trace.graph(*at(62, 72), launch=at(33, 34))
        trace.kernel(*at(72, 82), name="ncclDevKernel_AllReduce", launch=at(40, 41), thread=2)
        trace.call("cudaStreamSynchronize_v3020", *at(50, 83))
    return trace


def totals(device):
    return device.compute_ns, device.communication_ns, device.copy_ns, device.idle_ns


def spans(events, table):
    names = [events.strings[name] for name in table.name]
    return list(zip(names, table.start.tolist(), table.end.tolist(), strict=True))


def contents(events):
    tables = {name: table for name, table in vars(events).items() if isinstance(table, Table)}
    columns = {
        (name, column.name): getattr(table, column.name).tolist()
        for name, table in tables.items()
        for column in fields(table)
    }
    lists = (events.strings, events.threads, events.streams, events.sites)
    return columns, lists, events.load_grids().tolist()


def load(path, span=None, cache=True):
    window = span and "{}ns:{}ns".format(*span)
    return Source(path, Options(window=window, cache=cache)).load()
