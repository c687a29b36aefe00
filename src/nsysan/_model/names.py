"""What the names of calls and ranges mean. Those that decide a cause are in `causes`."""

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
OPTIMIZER_RANGE = re.compile(r"^optimizer$|^Optimizer\.step#")
MODEL_RANGE = re.compile(
    r"(?<![a-z])(forward|backward|fwd|bwd|generate|prefill|optimizer)(?![a-z])", re.IGNORECASE
)
WRITING_CALL = re.compile(r"p?writev?(64|2)?$|fwrite|f(data)?sync$|msync$|fflush|rename|aio_write")
WORKER_WAIT = re.compile(r"sem_(clock|timed)wait$|p?poll$")  # a DataLoader's waits time out
WORKER_RECEIVE = "recvmsg"
PIN_THREAD = "pt_data_pin"
FORK_CALLS = ("fork", "vfork", "posix_spawn")
AUTOGRAD_WAIT = "pthread_cond_wait"
CPU_OPERATOR = re.compile("aten::")
HOST_COLLECTIVE_RANGE = re.compile("gloo:")
LOADER_WITH_WORKERS, LOADER_WITHOUT_WORKERS = "_MultiProcessing", "_SingleProcess"
# ROCm's calls are CUDA's under another prefix.
API = "(cu|cuda|hip)"
SYNC_CALL = re.compile(API + r"\w*Synchronize")
FREE_CALL = re.compile(API + r"((Mem|Host)?Free(?!Async)|Mem(Unmap|Release)|HostUnregister)")
BLOCKING_COPY_CALL = re.compile(API + r"Memcpy(?!\w*Async)")
DEVICE_SYNC_CALL = re.compile(API + r"(Device|Ctx|Thread)Synchronize")
STREAM_SYNC_CALL = re.compile(r"\w*StreamSynchronize")
EVENT_SYNC_CALL = re.compile(r"\w*EventSynchronize")
HOST_FUNCTION_CALL = re.compile(API + "(LaunchHostFunc|StreamAddCallback)")
HOST_MEMORY_CALL = re.compile(r"\w*Host")
KERNEL_LAUNCH_CALL = re.compile(API + r"(Ext)?(Module)?Launch(Cooperative)?Kernel")
COPY_CALL = re.compile(API + r"Memcpy")
GRAPH_LAUNCH_CALL = re.compile(API + r"GraphLaunch")
BEGIN_CAPTURE_CALL = re.compile(API + r"StreamBeginCapture")
END_CAPTURE_CALL = re.compile(API + r"StreamEndCapture")
PROFILER_CALL = re.compile(API + r"Profiler")

LAYER_RANGE = re.compile(r"(?:blocks?|layers?|(?<![a-z])h)[ ._#\[]{0,2}\d+", re.IGNORECASE)
# What a server says of a step in its range: `step[DECODE bs=32]`, `prefill 512`.
SERVER_MODE = re.compile(
    r"(?<![a-z])(prefill|decode|extend|mixed|(target_)?verify|draft(_extend)?"
    r"|execute_(context|new))(?![a-z])",
    re.IGNORECASE,
)
PASS_RANGE = re.compile(r"forward|fwd|prefill|execute_|(?<![a-z])(en|de)coder", re.IGNORECASE)
LOOP_RANGE = re.compile(
    r"loop|epoch|steps|iter(ation)?s|batches|tokens|generate|solve|bench|profil|sampl|denois"
    r"|warm|timed|measur|(?<![a-z])(main|fit|run|train(ing)?|eval(uate)?)\W*$",
    re.IGNORECASE,
)


def call_name(text: str) -> str:
    """`cudaMemcpyAsync_v3020` as the user knows it."""
    return re.sub(r"(_v\d+|_pt[sd][zs])+$", "", text) if text.startswith("cu") else text


def without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def is_loading(name: str) -> bool:
    """CUDA's own compiling and loading, which a run without the profiler pays too."""
    if name.startswith("dlopen("):
        return "Injection" not in name
    return any(words in name.lower() for words in _LOADING)


def is_full_queue(name: str) -> bool:
    """The host waiting for a busy GPU: no overhead at all."""
    return "buffer full" in name.lower()
