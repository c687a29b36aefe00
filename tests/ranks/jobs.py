"""Play a data-parallel job and write its traces. One step of two ranks, the second slow:

rank 0  load ██████ ░░░░░░░░░░░░ ██     █ compute
rank 1  load ███████████████ ░░░ ██     ░ NCCL, which spins until every rank has joined
"""

import random
from dataclasses import dataclass, field

from support import kineto
from support.builder import TraceBuilder

US, MS = 10**3, 10**6
EPOCH = 1_750_000_000 * 10**9
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
TRANSFER = 4 * MS
UPDATE = 2 * MS
HIDDEN = 1 * MS
PEER_STACK = ["pthread_cond_wait", "c10d::Work::wait"]


def always(ns):
    return lambda rank, step: ns


def slow(who, usual, extra, when=lambda step: True):
    return lambda rank, step: usual + extra * (rank in who and when(step))


@dataclass
class Step:
    start: int
    loaded: int
    computed: int
    reduced: int = 0

    @property
    def end(self):
        return self.reduced + UPDATE + 20 * US


@dataclass
class Job:
    """`load` and `compute` give a rank's time in a step. `link` is nccl, gloo or unnamed."""

    ranks: int = 4
    steps: int = 12
    load: object = field(default_factory=lambda: always(1 * MS))
    compute: object = field(default_factory=lambda: always(40 * MS))
    jitter: float = 0.003
    kernels: int = 4
    link: str = "nccl"
    seed: int = 0

    def __post_init__(self):
        noise = random.Random(self.seed)
        self.played, now = [], 10 * MS
        for step in range(self.steps):
            row = []
            for rank in range(self.ranks):
                loaded = now + self.load(rank, step)
                busy = round(self.compute(rank, step) * noise.gauss(1, self.jitter))
                row.append(Step(now, loaded, loaded + 20 * US + busy))
            reduced = max(each.computed for each in row) + TRANSFER
            for each in row:
                each.reduced = reduced + noise.randrange(10 * US)
            self.played.append(row)
            now = max(each.end for each in row)

    def record(self, trace, rank, steps=None, name="step {}", zero=0, early=0, pid=100, gpu=0):
        """`zero` is when its profiler started, and its first step begins `early`."""
        for index, number in enumerate(steps or range(self.steps)):
            step = self.played[number][rank]
            start, loaded, computed, reduced, end = (
                time - zero for time in (*vars(step).values(), step.end)
            )
            if not index:
                start, loaded, computed = start - early, loaded - early, computed - early
            if name:
                trace.range(name.format(number, index=index), start, end, pid=pid)
            trace.range("get batch", start + US, loaded, pid=pid)
            where = {"pid": pid, "device": gpu}
            first = loaded + 20 * US
            edges = [
                first + (computed - first) * k // self.kernels for k in range(self.kernels + 1)
            ]
            for k in range(self.kernels):
                launch = loaded + (k + 1) * 2 * US, loaded + (k + 1) * 2 * US + US
                trace.kernel(edges[k], edges[k + 1], f"layer{k}", launch=launch, **where)
            launch = loaded + 200 * US, loaded + 201 * US
            if self.link == "nccl":
                trace.kernel(computed - HIDDEN, reduced, NCCL, stream=9, launch=launch, **where)
                launch = loaded + 210 * US, loaded + 211 * US
            else:
                stack = PEER_STACK if self.link == "gloo" else ()
                trace.call("cudaStreamSynchronize", launch[0], computed + US, pid=pid)
                trace.os("pthread_cond_wait", computed + US, reduced - 9 * US, pid=pid, stack=stack)
                launch = reduced - 8 * US, reduced - 4 * US
            trace.kernel(reduced, reduced + UPDATE, "update", launch=launch, **where)
            trace.call("cudaStreamSynchronize", launch[1] + US, end - 10 * US, pid=pid)
        return trace.capture_range().os_traced()

    def write(self, folder, rank, skew=0, file="rank{}.sqlite", **how):
        """Each file has its own zero, and its host's clock is `skew` ahead."""
        zero = -(rank % 7 + 1) * 700 * MS
        trace = self.record(TraceBuilder(folder), rank, zero=zero, pid=100 + rank, **how)
        return trace.session_start(EPOCH + zero + skew).write(folder / file.format(rank))

    def folder(self, folder, special=None, **how):
        """`special` maps a rank to arguments of `write` for it alone."""
        for rank in range(self.ranks):
            self.write(folder, rank, **how | (special or {}).get(rank, {}))
        return folder

    def profile(self, path, rank, steps=None):
        """As the PyTorch Profiler records it. With gloo, only its own thread shows the wait."""
        events = []
        for number in steps or range(self.steps):
            step, id_ = self.played[number][rank], 10 * number + 1
            start, loaded, computed, reduced, end = (
                time / US for time in (*vars(step).values(), step.end)
            )
            events += [
                kineto.event("user_annotation", f"ProfilerStep#{number}", start, end - start),
                kineto.event("user_annotation", "get batch", start + 1, loaded - start - 1),
                kineto.launch(loaded + 2, 1, id_),
                kineto.kernel(loaded + 20, computed - loaded - 20, "gemm", correlation=id_),
                kineto.launch(reduced - 8, 1, id_ + 1),
                kineto.kernel(reduced, UPDATE / US, "update", correlation=id_ + 1),
            ]
            span = computed, reduced - computed
            if self.link == "nccl":
                events.append(kineto.launch(loaded + 5, 1, id_ + 2))
                events.append(kineto.kernel(*span, NCCL, stream=9, correlation=id_ + 2))
            else:
                events.append(kineto.event("user_annotation", "gloo:all_reduce", *span, tid=5))
        about = {"baseTimeNanoseconds": EPOCH, "distributedInfo": {"rank": rank}}
        return kineto.write(path, kineto.document(*events, **about))
