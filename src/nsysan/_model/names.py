"""What the names of calls, kernels and ranges mean. Those that decide a cause are in `causes`."""

import re

_LOADING = ("module loading", "function loading", "jit", "driver compiler")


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
WORKER_RECEIVE = "recvmsg"
PIN_THREAD = "pt_data_pin"
FORK_CALLS = ("fork", "vfork", "posix_spawn")
AUTOGRAD_WAIT = "pthread_cond_wait"
CPU_OPERATOR = re.compile("aten::")
HOST_COLLECTIVE_RANGE = re.compile("gloo:")
LOADER_WITH_WORKERS, LOADER_WITHOUT_WORKERS = "_MultiProcessing", "_SingleProcess"
SYNC_CALL = re.compile(r"cu(da)?\w*Synchronize")
FREE_CALL = re.compile(r"cu(da|Mem)Free(?!Async)|cuMem(Unmap|Release)|cudaHostUnregister")
BLOCKING_COPY_CALL = re.compile(r"cu(da)?Memcpy(?!\w*Async)")
STREAM_SYNC_CALL = re.compile(r"\w*StreamSynchronize")
EVENT_SYNC_CALL = re.compile(r"\w*EventSynchronize")
HOST_MEMORY_CALL = re.compile(r"\w*Host")
GRAPH_LAUNCH_CALL = re.compile(r"cu(da)?GraphLaunch")
PROFILER_CALL = re.compile(r"cu(da)?Profiler")
COLLECTIVE_KERNEL = re.compile(
    r"(void )?(_ZN?\d+|(\w+|\(anonymous namespace\)|<unnamed>)::)*nccl", re.IGNORECASE
)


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
