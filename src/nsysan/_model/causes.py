"""Why a GPU can be idle. A cause is one row: its words, its colour and the calls that mean it."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from nsysan._model.names import API, PROFILER_CALL, SYNC_CALL


@dataclass(frozen=True)
class About:
    label: str
    detail: str
    # Warm or grey, and unlike the rest also without red or green cones.
    color: str
    dark_color: str | None = None
    white_text: bool = False
    doing: str | None = None  # of a thread, where the name of its call would not say
    may_be_input: bool = False  # while a batch is made or awaited
    blocks: bool = False  # the thread does not run
    cuda_calls: str = "(?!)"
    os_calls: str = "(?!)"


class Cause(IntEnum):
    """Of two that match a call, the earlier wins."""

    about: About

    def __new__(cls, about: Any) -> Self:
        cause = int.__new__(cls, len(cls.__members__))
        cause._value_, cause.about = int(cause), about
        return cause

    INPUT_PIPELINE = About(
        "Waiting for input", "The CPU makes or awaits the next batch.", "#e69f00"
    )
    MEMORY_UNMAP = About(
        "Freeing host memory",
        "The CPU is in munmap or a call like it.",
        "#d55e00",
        white_text=True,
        os_calls=r"(munmap|madvise|mremap|shmdt|shm_unlink|brk|sbrk)$",
    )
    HOST_COMPUTE = About(
        "CPU code",
        "The CPU runs Python or other untraced code.",
        "#ca82b0",
        doing="in CPU code",
        may_be_input=True,
        os_calls=r"pthread_(cond_(signal|broadcast)|create|\w*_trylock)",
    )
    HOST_SLEEP = About(
        "Sleeping",
        "The launching thread sleeps.",
        "#f9d79d",
        doing="asleep",
        may_be_input=True,
        blocks=True,
        os_calls=r"(clock_nano|nano|u)?sleep$|pause$",
    )
    FILE_IO = About(
        "File I/O",
        "The launching thread reads or writes.",
        "#854b01",
        "#884b00",
        white_text=True,
        may_be_input=True,
        blocks=True,
        os_calls=r"_*(p|f|aio_)?(read|write)|f?open|creat|f?close|f(data)?sync|msync|sync|fflush"
        r"|f?gets?|f?puts?|f?getc|f?putc|getline|getdelim|[lf]?x?stat|[lf]seek|f?truncate|rename"
        r"|unlink|mkdir|(posix_)?fallocate|copy_file_range|fcntl|sendfile|splice",
    )
    HOST_WAIT = About(
        "CPU blocked",
        "The CPU waits for a lock, the GIL or another process.",
        "#aaa145",
        may_be_input=True,
        blocks=True,
        os_calls=r"pthread_|sem_|futex|e?p?poll|epoll_|p?select|wait|recv|send|accept|connect"
        r"|sig\w*wait|mq_|msgrcv|flock|lockf|sched_yield|system$|pclose",
    )
    CUDA_ALLOC = About(
        "CUDA allocation",
        "The CPU is in a CUDA allocation or free.",
        "#882257",
        "#a6346e",
        white_text=True,
        # The stream-ordered ones, such as cudaMallocAsync, are queued like a launch.
        cuda_calls=API + r"(?!\w*Async)((Ext|Host)?Malloc|(Mem)?(Host)?(Alloc|Free)"
        r"|(Mem)?Host(Un)?[rR]egister|Mem(Create|Map|Unmap|Release|SetAccess))",
    )
    CUDA_INIT = About(
        "Loading CUDA code",
        "Modules and libraries are being loaded.",
        "#e4a78f",
        # PyTorch on ROCm asks for the device's properties in every step, and that is quick.
        cuda_calls=API + r"(Init|(Module|Library)(Load|Unload)|Link|CtxCreate|StreamCreate"
        r"|DevicePrimaryCtxRetain|GraphInstantiate)|cudaGetDeviceProperties",
        os_calls=r"dl(m?open|close)",
    )
    LAUNCH_OVERHEAD = About(
        "Launch overhead",
        "Kernels run faster than the CPU launches them.",
        "#f7dd2d",
        doing="dispatching operations",
        may_be_input=True,
    )
    SYNC_LATENCY = About(
        "Return from a sync",
        "The CPU wakes from a sync or copy.",
        "#d7345f",
        white_text=True,
        cuda_calls=SYNC_CALL.pattern,
    )
    DEVICE_GAP = About("Between kernels", "Already queued: not the CPU's doing.", "#c3bab8")
    PROFILER_OVERHEAD = About(
        "Profiler",
        "The profiler itself holds the thread.",
        "#5e583e",
        "#665b41",
        white_text=True,
        cuda_calls=PROFILER_CALL.pattern,
    )
    UNKNOWN = About("Not recorded", "The trace does not say.", "#8c887f")

    @property
    def id(self) -> str:
        return self.name.lower()


BLOCKING = [cause for cause in Cause if cause.about.blocks]


def cuda_cause(call: str) -> Cause:
    return next((c for c in Cause if re.match(c.about.cuda_calls, call)), Cause.LAUNCH_OVERHEAD)


def os_cause(call: str) -> Cause:
    return next((c for c in Cause if re.match(c.about.os_calls, call)), Cause.HOST_COMPUTE)
