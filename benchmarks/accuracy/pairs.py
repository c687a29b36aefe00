"""The runs to record, and which fixes turn one into another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    flags: str  # of job.py
    what: str
    verdicts: tuple[str, ...]  # model-labelled from the planted fault


@dataclass(frozen=True)
class Pair:
    trace: str
    fixes: tuple[str, ...]
    measured_in: str
    tolerance: float | None = 0.03  # None where one trace can only give a range


# Recorded in this order: a run comes after all those from which it is predicted.
RUNS = {
    "gpt-two-faults": Run(
        "--model gpt --item --work-ms 12 --empty-cache",
        "loss.item(), 12 ms of CPU work, then empty_cache()",
        ("allocator_churn", "host_sync"),
    ),
    "gpt-log": Run(
        "--model gpt --item --work-ms 12", "loss.item(), then 12 ms of CPU work", ("host_sync",)
    ),
    "gpt-log-no-sync": Run(
        "--model gpt --work-ms 12", "12 ms of CPU work without loss.item()", ("healthy",)
    ),
    "gpt-slow-host": Run(
        "--model gpt --work-ms 55", "55 ms of CPU work a step, no sync", ("host_bound",)
    ),
    "gpt-checkpoint": Run(
        "--model gpt --save-every 8", "torch.save() every 8 steps", ("blocking_io",)
    ),
    "gpt-empty-cache": Run(
        "--model gpt --empty-cache --no-nvtx", "empty_cache() every step", ("allocator_churn",)
    ),
    "gpt": Run("--model gpt", "GPU-bound language model", ("healthy",)),
    "gpt-features": Run(
        "--model gpt --features blocking --no-nvtx",
        "features.cpu() every step",
        ("blocking_d2h_copy",),
    ),
    "gpt-features-async": Run(
        "--model gpt --features async --no-nvtx",
        "features copied to pinned memory on a side stream",
        ("healthy",),
    ),
    "small-gpt": Run(
        "--model small-gpt --no-nvtx", "kernels of a few microseconds", ("launch_bound",)
    ),
    "small-gpt-graph": Run("--model small-gpt --graph", "the step as a CUDA graph", ("healthy",)),
    "vit-inline": Run(
        "--model vit --copy blocking", "batches made in the training process", ("input_pipeline",)
    ),
    "vit-workers": Run(
        "--model vit --workers 12 --copy blocking",
        "12 workers, blocking copy from pageable memory",
        ("blocking_h2d_copy",),
    ),
    "vit-starved": Run(
        "--model vit --workers 2 --no-nvtx", "pinned copy, only 2 workers", ("input_pipeline",)
    ),
    "vit-pinned": Run(
        "--model vit --workers 12", "pinned copy on the compute stream", ("unoverlapped_copy",)
    ),
    "vit-stream": Run(
        "--model vit --workers 12 --copy stream", "copy on its own stream", ("healthy",)
    ),
}

PAIRS = {
    "two-faults": Pair(
        "gpt-two-faults", ("remove_sync", "keep_allocator_cache"), "gpt-log-no-sync"
    ),
    "sync": Pair("gpt-log", ("remove_sync",), "gpt-log-no-sync"),
    "sync-and-work": Pair("gpt-log", ("remove_sync", "remove_host_work"), "gpt"),
    "host-work": Pair("gpt-slow-host", ("remove_host_work",), "gpt"),
    "empty-cache": Pair("gpt-empty-cache", ("keep_allocator_cache",), "gpt"),
    "download": Pair("gpt-features", ("async_d2h_copy",), "gpt-features-async"),
    "graph": Pair("small-gpt", ("cuda_graph",), "small-gpt-graph", tolerance=None),
    "workers": Pair("vit-inline", ("loader_workers",), "vit-workers", tolerance=None),
    "workers-and-pinning": Pair(
        "vit-inline", ("loader_workers", "pinned_async_copy"), "vit-pinned"
    ),
    "ladder": Pair(
        "vit-inline", ("loader_workers", "pinned_async_copy", "copy_stream"), "vit-stream"
    ),
    "pinning": Pair("vit-workers", ("pinned_async_copy",), "vit-pinned"),
    "more-workers": Pair("vit-starved", ("loader_workers",), "vit-pinned"),
    "stream": Pair("vit-pinned", ("copy_stream",), "vit-stream"),
}
