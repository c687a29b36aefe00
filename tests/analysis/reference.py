"""Random timelines, and their budget and causes worked out one tick at a time."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

TICK = 50_000
TICKS = 600
THREADS = (100, 101)
BYSTANDER = 102  # launches nothing, so it is never to blame
OS_CAUSES = {
    "munmap": "memory_unmap",
    "nanosleep": "host_sleep",
    "write": "file_io",
    "sem_wait": "host_wait",
}
CUDA_CAUSES = {
    "cudaMalloc_v3020": "cuda_alloc",
    "cudaDeviceSynchronize_v3020": "sync_latency",
    "cuModuleLoadData": "cuda_init",
}
STAYS_IN_INPUT = ("memory_unmap", *CUDA_CAUSES.values())


@dataclass(frozen=True)
class Op:
    kind: str  # compute, communication or copy
    start: int
    end: int
    stream: int
    thread: int | None  # None if its launch went unrecorded
    launch: int  # the call takes one tick


class Timeline:
    """With `ties`, operations may start together, and which ends a gap is a matter of choice."""

    def __init__(self, seed, *, ties=False):
        rng = random.Random(seed)
        self.ops, self.calls, self.inputs = [], [], []
        for thread in (*THREADS, BYSTANDER):
            now = rng.randrange(5)
            while now < TICKS:
                now = self._act(rng, thread, now, ties) + rng.choice([0, 0, 1, 2, 30])
        self.first = min(op.start for op in self.ops)
        self.last = max(op.end for op in self.ops)
        for thread in THREADS:
            start = rng.randrange(self.first, self.last)
            self.inputs.append((thread, start, start + rng.randrange(1, 80)))

    def _act(self, rng, thread, now, ties):
        if thread == BYSTANDER or rng.random() < 0.4:
            names = [*OS_CAUSES, *(CUDA_CAUSES if thread != BYSTANDER else ())]
            self.calls.append((thread, rng.choice(names), now, now + rng.randrange(1, 12)))
            return self.calls[-1][-1]
        start = now + rng.choice([1, 1, 2, 9])
        start += -start % 4 * ties
        while not ties and any(op.start == start for op in self.ops):
            start += 1
        kind = rng.choice(["compute"] * 3 + ["communication", "copy"])
        launcher = thread if rng.random() < 0.95 else None
        end = start + rng.randrange(1, 7)
        self.ops.append(Op(kind, start, end, 7 + len(self.ops), launcher, now))
        return now + 1

    def build(self, trace):
        trace.os_traced()
        for op in self.ops:
            more = {"stream": op.stream}
            if op.thread:
                more |= {"thread": op.thread, "launch": (op.launch * TICK, (op.launch + 1) * TICK)}
            if op.kind == "copy":
                trace.h2d(op.start * TICK, op.end * TICK, pinned=True, **more)
            else:
                name = f"kernel_{op.stream}" if op.kind == "compute" else "ncclDevKernel_AllReduce"
                trace.kernel(op.start * TICK, op.end * TICK, name, **more)
        for thread, name, start, end in self.calls:
            (trace.os if name in OS_CAUSES else trace.call)(name, start * TICK, end * TICK, thread)
        for thread, start, end in self.inputs:
            trace.range("get batch", start * TICK, end * TICK, thread=thread)
        return trace

    def running(self, tick):
        return {op.kind for op in self.ops if op.start <= tick < op.end}

    def budget(self):
        totals = Counter()
        for tick in range(self.first, self.last):
            running = self.running(tick) | {"idle"}
            part = next(p for p in ("compute", "communication", "copy", "idle") if p in running)
            totals[part] += TICK
        return totals

    def hidden(self, kind):
        ticks = range(self.first, self.last)
        return TICK * sum({kind, "compute"} <= self.running(tick) for tick in ticks)

    def quick_ns(self):
        """The longest gap that counts as dispatch, as docs/method.md defines it."""
        launches = [sorted(op.launch for op in self.ops if op.thread == t) for t in THREADS]
        apart = [(b - a) * TICK for own in launches for a, b in pairwise(own)]
        usual = median(apart) if len(apart) >= 100 else 0
        return min(max(8 * usual, 200_000), 1_000_000) if usual <= 500_000 else 200_000

    def causes(self):
        quick_ns = self.quick_ns()
        idle = [tick for tick in range(self.first, self.last) if not self.running(tick)]
        totals = Counter()
        for tick in idle:
            totals[self._cause(tick, quick_ns)] += TICK
        return totals

    def _cause(self, tick, quick_ns):
        op = min((op for op in self.ops if op.start > tick), key=lambda op: op.start)
        if op.thread is None:
            return "unknown"
        if tick > op.launch:
            return "device_gap"
        doing = (name for t, name, s, e in self.calls if t == op.thread and s <= tick < e)
        cause = (OS_CAUSES | CUDA_CAUSES).get(next(doing, None))
        loading = any(t == op.thread and s <= tick < e for t, s, e in self.inputs)
        if loading and cause not in STAYS_IN_INPUT:
            return "input_pipeline"
        opened = max(op.end for op in self.ops if op.end <= tick)
        quick = (op.launch + 1 - opened) * TICK < quick_ns
        return cause or ("launch_overhead" if quick else "host_compute")
