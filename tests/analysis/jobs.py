"""One step of each kind of job. The GPU computes for 20 ms in all but `tiny`."""

import json

from analysis.loop import COMPUTE, SIDE
from support.timelines import HOOK


def healthy(loop, n):
    loop.compute(20)


def loads_inline(loop, n):
    with loop.range("get batch"):
        loop.work(60)
    loop.upload(60)
    loop.compute(20)


def copies_pageable(loop, n):
    with loop.range("get batch"):
        loop.os("sem_wait", 0.05)
    loop.upload(100)
    loop.os("munmap", 6)
    loop.compute(20)


def copies_pinned(loop, n):
    with loop.range("get batch"):
        loop.os("sem_wait", 0.05)
    loop.upload(60, pinned=True)
    loop.compute(20)


def copies_aside(loop, n):
    loop.wait_stream(COMPUTE, on=SIDE)
    loop.upload(60, pinned=True, stream=SIDE)
    loop.compute(20)


def logs(loop, n):
    loop.compute(20)
    loop.item()
    loop.work(8)


def logs_without_sync(loop, n):
    loop.compute(20)
    loop.work(8)


def reads_loss_only(loop, n):
    loop.compute(20)
    loop.item()


def slow_host(loop, n):
    loop.compute(20)
    loop.work(30)


def sleeps(loop, n):
    loop.compute(20)
    loop.os("nanosleep", 30)


def checkpoints(loop, n):
    loop.compute(20)
    if n % 5 == 2:
        loop.download(100)
        loop.work(10)
        loop.os("write", 30)


def empties_cache(loop, n):
    loop.compute(20)
    loop.empty_cache()


def downloads(loop, n):
    loop.compute(20)
    loop.download(50)


def tiny(loop, n):
    loop.compute(0.2, kernels=100)


def communicates(loop, n):
    loop.compute(20)
    loop.collective(5)


def fetch(loop, n, **settings):
    """The hook's range around a DataLoader's fetch."""
    if n == 0:
        about = {"id": 0, "file": "train.py", "line": 5, "num_workers": 2, "batch_size": 100}
        loop.trace.mark(f"loader {json.dumps(about | settings)}", loop.now, domain=HOOK)
    return loop.range('fetch {"loader": 0}', domain=HOOK)


def starved(loop, n, **settings):
    with fetch(loop, n, **settings):
        loop.os("sem_clockwait", 60)
    loop.upload(1, pinned=True)
    loop.compute(20)


def uploads_values(loop, n):
    for _ in range(200):
        loop.work(0.03)
        loop.upload(16e-6)
    loop.compute(5)


def offloads(loop, n):
    for _ in range(12):
        loop.upload(60, pinned=True)
        loop.compute(0.2, kernels=2)


def trains(job):
    def step(loop, n):
        with loop.range("backward", domain=HOOK):
            job(loop, n)

    return step


def syncs_inside(loop, n):
    loop.compute(0.1, kernels=50)
    about = {
        "file": "train.py",
        "line": 7,
        "call": ".item()",
        "via": "torch/amp/grad_scaler.py:371",
    }
    with loop.range(f"sync {json.dumps(about)}", domain=HOOK):
        loop.item()
    loop.compute(0.1, kernels=50)
