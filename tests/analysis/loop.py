"""A training loop played out on a model of CUDA, for tests that read like the loop itself.

Durations are milliseconds. The host runs ahead; each stream runs its work in order.
"""

from collections import defaultdict
from contextlib import contextmanager

from support.builder import PID

MS = 1_000_000
MB = 10**6
CALL, LATENCY, SPACING = 5_000, 3_000, 1_000
PAGEABLE_GB_S, PINNED_GB_S = 10, 55
COMPUTE, SIDE = 7, 8


class Loop:
    def __init__(self, trace, *, nvtx=True, os_calls=True, pytorch=True):
        if pytorch:
            trace.thread_name(PID, "pt_main_thread")
        self.trace, self.nvtx, self.os_calls = trace.capture_range().cpu_cores(32), nvtx, os_calls
        if os_calls:
            trace.os_traced()
        self.now = MS
        self._ready = defaultdict(int)

    def run(self, body, steps=20):
        """`body(loop, n)` is one step. Returns the builder."""
        self._call("cudaProfilerStart_v4000", self.now + CALL)
        start = self.now
        for n in range(steps):
            with self.range(f"step {n}"):
                body(self, n)
        self.sync()
        self.steps_per_s = steps * 1e9 / (self.now - start)
        return self.trace

    @contextmanager
    def range(self, name, **more):
        start = self.now
        self.now += 100
        yield
        self.now += 100
        if self.nvtx:
            self.trace.range(name, start, self.now, **more)

    def compute(self, ms, kernels=10, dispatch=0.02):
        for n in range(kernels):
            self.work(dispatch)
            self._enqueue(self.trace.kernel, COMPUTE, ms * MS / kernels, name=f"layer_{n}")

    def collective(self, ms):
        self._enqueue(self.trace.kernel, COMPUTE, ms * MS, name="ncclDevKernel_AllReduce_Sum")

    def work(self, ms):
        self.now += round(ms * MS)

    @contextmanager
    def python(self, *stack, thread=None):
        """Samples of this stack, one each millisecond, while the block runs."""
        start = self.now
        yield
        for time in range(start + -start % MS, self.now, MS):
            self.trace.python(time, *stack, thread=thread)

    def os(self, name, ms, **more):
        start = self.now
        self.work(ms)
        if self.os_calls:
            self.trace.os(name, start, self.now, **more)

    def cuda(self, name, ms):
        self._call(name, self.now + round(ms * MS))

    def sync(self, name="cudaDeviceSynchronize_v3020"):
        self._call(name, max([self.now, *self._ready.values()]) + CALL)

    def item(self):
        self._enqueue(self.trace.d2h, COMPUTE, 2_000, pinned=True, bytes=4)
        self.sync("cudaStreamSynchronize_v3020")

    def upload(self, mb, *, pinned=False, stream=COMPUTE):
        self._copy(self.trace.h2d, mb, pinned, stream)

    def download(self, mb, *, pinned=False, stream=COMPUTE):
        self._copy(self.trace.d2h, mb, pinned, stream)

    def wait_stream(self, stream, on):
        record, wait = (self.now, self.now + CALL), (self.now + CALL, self.now + 2 * CALL)
        self.trace.stream_wait(stream, on, record, wait)
        self.now += 2 * CALL
        self._ready[stream] = max(self._ready[stream], self._ready[on])

    def empty_cache(self):
        self.sync("cudaFree_v3020")
        self.cuda("cudaFree_v3020", 2)
        self.cuda("cudaMalloc_v3020", 3)

    def _copy(self, add, mb, pinned, stream):
        ns = max(mb * MB / (PINNED_GB_S if pinned else PAGEABLE_GB_S), 800)
        self._enqueue(add, stream, ns, holds=not pinned, pinned=pinned, bytes=round(mb * MB))
        if not pinned:
            self.sync("cudaStreamSynchronize_v3020")

    def _enqueue(self, add, stream, ns, holds=False, **more):
        start = max(self.now + CALL + LATENCY, self._ready[stream] + SPACING)
        end = self._ready[stream] = start + round(ns)
        launch = self.now, end + CALL if holds else self.now + CALL
        add(start, end, stream=stream, launch=launch, **more)
        self.now = launch[1]

    def _call(self, name, until):
        self.trace.call(name, self.now, until)
        self.now = until
