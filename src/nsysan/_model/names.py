"""Causes, and what the names of calls and ranges mean. The only place that knows those names."""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import TypeAlias

_LOADING = ("module loading", "function loading", "jit", "driver compiler")


class Cause(IntEnum):
    INPUT_PIPELINE = 0
    MEMORY_UNMAP = 1
    HOST_COMPUTE = 2
    HOST_SLEEP = 3
    FILE_IO = 4
    HOST_WAIT = 5
    CUDA_ALLOC = 6
    CUDA_INIT = 7
    LAUNCH_OVERHEAD = 8
    SYNC_LATENCY = 9
    DEVICE_GAP = 10
    PROFILER_OVERHEAD = 11
    UNKNOWN = 12

    @property
    def id(self) -> str:
        return self.name.lower()


Classifier: TypeAlias = Callable[[str], Cause]

INPUT_RANGE = re.compile(
    r"(get|next|load|fetch|read|sample)(ing)?[ _-]?(next[ _-]?)?(batch|data)(?![a-z])"
    r"|(data|batch)[ _-]?(load|fetch|wait|generat)|input[ _-]?pipeline"
    r"|^\W*(data|load|loading|loader|fetch|input)[\W\d_]*$",
    re.IGNORECASE,
)
PEER_RANGE = re.compile(
    r"^(gloo:|c10d::|MPI_)|barrier|all[ _]?reduce|all[ _]?gather", re.IGNORECASE
)
CHECKPOINT_RANGE = re.compile(r"save[ _-]?(checkpoint|ckpt|model)|^torch\.save$", re.IGNORECASE)
WRITING_CALL = re.compile(r"p?writev?(64|2)?$|fwrite|f(data)?sync$|msync$|fflush|rename|aio_write")
WORKER_WAIT = re.compile(r"sem_(clock|timed)wait$|p?poll$")  # a DataLoader's waits time out
PIN_THREAD = "pt_data_pin"
SYNC_CALL = re.compile(r"cu(da)?\w*Synchronize")
FREE_CALL = re.compile(r"cu(da|Mem)Free(?!Async)|cuMem(Unmap|Release)|cudaHostUnregister")
BLOCKING_COPY_CALL = re.compile(r"cu(da)?Memcpy(?!\w*Async)")

_CUDA_CALLS = [
    (re.compile(r"cu(da)?Profiler"), Cause.PROFILER_OVERHEAD),
    (SYNC_CALL, Cause.SYNC_LATENCY),
    (
        re.compile(
            r"cuda(Malloc|Free|HostAlloc|Host(Un)?[rR]egister)"
            r"|cuMem(Alloc|Free|HostAlloc|Host(Un)?[rR]egister|Create|Map|Unmap|Release|SetAccess)"
        ),
        Cause.CUDA_ALLOC,
    ),
    (
        re.compile(
            r"cu(Init|Module(Load|Unload)|Library(Load|Unload)|Link|CtxCreate|DevicePrimaryCtxRetain)"
            r"|cu(da)?(GraphInstantiate|StreamCreate)|cuda(GetDeviceProperties|LibraryLoad)"
        ),
        Cause.CUDA_INIT,
    ),
]
_OS_CALLS = [
    (re.compile(r"(munmap|madvise|mremap|shmdt|shm_unlink|brk|sbrk)$"), Cause.MEMORY_UNMAP),
    (re.compile(r"(clock_nano|nano|u)?sleep$|pause$"), Cause.HOST_SLEEP),
    (re.compile(r"dl(m?open|close)"), Cause.CUDA_INIT),
    (re.compile(r"pthread_(cond_(signal|broadcast)|create|\w*_trylock)"), Cause.HOST_COMPUTE),
    (
        re.compile(
            r"pthread_|sem_|futex|e?p?poll|epoll_|p?select|wait|recv|send|accept|connect|sig\w*wait"
            r"|mq_|msgrcv|flock|lockf|sched_yield|system$|pclose"
        ),
        Cause.HOST_WAIT,
    ),
    (
        re.compile(
            r"_*(p|f|aio_)?(read|write)|f?open|creat|f?close|f(data)?sync|msync|sync|fflush|f?gets?"
            r"|f?puts?|f?getc|f?putc|getline|getdelim|[lf]?x?stat|[lf]seek|f?truncate|rename|unlink"
            r"|mkdir|(posix_)?fallocate|copy_file_range|fcntl"
        ),
        Cause.FILE_IO,
    ),
]


def cuda_cause(call: str) -> Cause:
    return next((c for pattern, c in _CUDA_CALLS if pattern.match(call)), Cause.LAUNCH_OVERHEAD)


def os_cause(call: str) -> Cause:
    return next((c for pattern, c in _OS_CALLS if pattern.match(call)), Cause.HOST_COMPUTE)


def call_name(text: str) -> str:
    """`cudaMemcpyAsync_v3020` as the user knows it."""
    return re.sub(r"(_v\d+|_pt[sd][zs])+$", "", text) if text.startswith("cu") else text


def without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def short_kernel_name(name: str) -> str:
    """A C++ kernel name without its namespaces and arguments, but with the functor it applies."""
    text = (
        name[:2000]
        .removeprefix("void ")
        .replace("(anonymous namespace)", "")
        .replace("<unnamed>", "")
    )
    text = re.sub(r"^std::enable_if<.*?>::type ", "", text)
    head, *rest = re.split(r"[<(]", text, maxsplit=1)
    short = head.rsplit("::", 1)[-1].strip() or name[:80]
    if rest and re.search(r"elementwise|multi_tensor|reduce_kernel|^Kernel2?$|^kernel$", short):
        inner = re.search(
            r"\w*(?:Functor|Ops|_kernel|_impl|cutlass_\d|_cuda)\w*", _UNTELLING.sub("", rest[0])
        )
        return f"{short}<{inner[0]}>" if inner else short
    return short


_UNTELLING = re.compile(r"gpu_kernel\w*|[AB]?(Unary|Binary)Functor")


def is_loading(name: str) -> bool:
    """CUDA's own compiling and loading, which a run without the profiler pays too."""
    if name.startswith("dlopen("):
        return "Injection" not in name
    return any(words in name.lower() for words in _LOADING)


def is_full_queue(name: str) -> bool:
    """The host waiting for a busy GPU: no overhead at all."""
    return "buffer full" in name.lower()
