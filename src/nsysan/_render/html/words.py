"""Ids as a newcomer reads them."""

from typing import NamedTuple

from nsysan._results.base import Budget
from nsysan._results.comparison import Run
from nsysan._results.ranks import Rank


class Meaning(NamedTuple):
    label: str
    detail: str


TONES = {
    "compute": Meaning("Computing", "A kernel or a graph runs."),
    "communication": Meaning("Communicating", "An NCCL kernel runs with no compute over it."),
    "copy": Meaning("Copying", "A copy or memset runs with no compute over it."),
    "input_pipeline": Meaning("Waiting for input", "The CPU makes or awaits the next batch."),
    "memory_unmap": Meaning("Freeing host memory", "The CPU is in munmap or a call like it."),
    "host_compute": Meaning("CPU code", "The CPU runs Python or other untraced code."),
    "host_sleep": Meaning("Sleeping", "The launching thread sleeps."),
    "file_io": Meaning("File I/O", "The launching thread reads or writes."),
    "host_wait": Meaning("Lock or peer", "The CPU waits for a lock, the GIL or another process."),
    "cuda_alloc": Meaning("CUDA allocation", "The CPU is in a CUDA allocation or free."),
    "cuda_init": Meaning("Loading CUDA code", "Modules and libraries are being loaded."),
    "launch_overhead": Meaning("Launch overhead", "Kernels run faster than the CPU launches them."),
    "sync_latency": Meaning("Return from a sync", "The CPU wakes from a sync or copy."),
    "device_gap": Meaning("Between kernels", "Already queued: not the CPU's doing."),
    "profiler_overhead": Meaning("Profiler", "The profiler itself holds the thread."),
    "unknown": Meaning("Not recorded", "The trace does not say."),
    "peer": Meaning("Waiting for a peer", "Nothing runs, and the CPU waits for another rank."),
    "idle": Meaning("Idle", "Nothing runs."),
}
LABELS = {tone: meaning.label for tone, meaning in TONES.items()}
WORKING = ("compute", "communication", "copy")

_VERDICTS = {
    "healthy": "Healthy",
    "inconclusive": "Inconclusive",
    "waiting_on_peer": "Waiting on a peer",
    "blocking_io": "Blocking file I/O",
    "blocking_h2d_copy": "Blocking copy to the GPU",
    "blocking_d2h_copy": "Blocking copy from the GPU",
    "unoverlapped_copy": "Copy not overlapped",
    "launch_bound": "Launch-bound",
    "host_bound": "Host-bound",
}
_FIXES = {
    "pinned_async_copy": "Pinned, non-blocking copy",
    "copy_stream": "Copy on its own stream",
    "async_d2h_copy": "Background copy to the host",
    "remove_blocking_io": "Remove blocking I/O",
    "cuda_graph": "CUDA graph",
}
_ENDINGS = (".sqlite", ".nsys-rep", ".qdrep", ".pt.trace.json.gz", ".pt.trace.json")
STEP_SOURCES = {
    "hook": "marked by nsysan profile",
    "ranges": "found from repeating ranges",
    "kernels": "found from the repeating kernel sequence",
}
CLOCKS = {
    "shared": "The ranks were recorded on one clock.",
    "collectives": "The ranks' clocks were aligned by their collectives.",
    "session_start": "The ranks' clocks were aligned by the wall clock.",
    "steps": "The ranks' clocks were aligned by their steps.",
    "unaligned": "The ranks' clocks could not be aligned.",
}


def verdict(id_: str) -> str:
    return _VERDICTS.get(id_) or id_.replace("_", " ").capitalize()


def fix(id_: str) -> str:
    return _FIXES.get(id_) or id_.replace("_", " ").capitalize()


def without_endings(text: str, names: list[str]) -> str:
    """`text` with the file names in it cut short, if they all end alike."""
    for ending in _ENDINGS:
        if all(name.endswith(ending) and name != ending for name in names):
            for name in names:
                text = text.replace(name, name.removesuffix(ending))
    return text


def parts(budget: Budget, causes: dict[str, int] | None) -> dict[str, int]:
    """The budget by tone, without its empty parts."""
    working = (budget.compute_ns, budget.communication_ns, budget.copy_ns)
    every = dict(zip(WORKING, working, strict=True)) | (causes or {"idle": budget.idle_ns})
    return {tone: ns for tone, ns in every.items() if ns}


def rank_parts(rank: Rank) -> dict[str, int]:
    peer = min(max(rank.waiting_ns - rank.communication_ns, 0), rank.idle_ns)
    return parts(rank, {"peer": peer, "idle": rank.idle_ns - peer})


def run_parts(run: Run) -> dict[str, int]:
    """Of one step, for a run that has steps."""
    times = (run.compute_ns, run.communication_ns, run.copy_ns, run.idle_ns)
    return parts(Budget(*(ns or 0 for ns in times)), run.causes)
