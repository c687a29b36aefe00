"""One step of each kind of job. The GPU computes for 20 ms in all but `tiny`."""

from analysis.loop import COMPUTE, SIDE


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
