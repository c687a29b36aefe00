"""What to do about each finding, leaving out what the trace shows is done already."""

from dataclasses import dataclass

from nsysan._analysis.causes.loader import Loader
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._model.events import Direction, Wait
from nsysan._model.names import Cause
from nsysan._results.diagnosis import Advice

_GENERAL = {
    "loader_workers": (
        "Make batches in worker processes.",
        "loader = DataLoader(dataset, ..., num_workers={workers}, persistent_workers=True)",
    ),
    "pinned_async_copy": (
        "Pin the batch and copy it without blocking.",
        "loader = DataLoader(dataset, ..., pin_memory=True)\n"
        "batch = batch.to(device, non_blocking=True)",
    ),
    "copy_stream": (
        "Copy the next batch on its own stream while this one computes.",
        "from nsysan.torch import CudaPrefetcher\n"
        "for batch in CudaPrefetcher(loader, device):\n    ...",
    ),
    "remove_sync": (
        "Keep values on the GPU and read them rarely, so that the host runs ahead.",
        "total += loss.detach()  # not loss.item()\nif step % 100 == 0:\n    print(total.item())",
    ),
    "remove_host_work": (
        "Move the host's work out of the loop: do it less often, or in another process.",
        "if step % 100 == 0:\n    pool.submit(log_metrics, metrics)  # a ProcessPoolExecutor",
    ),
    "remove_blocking_io": (
        "Save in the background, or less often.",
        "import torch.distributed.checkpoint as dcp\n"
        "saving = dcp.async_save(state, checkpoint_id=path)  # .result() before the next",
    ),
    "keep_allocator_cache": (
        "Leave PyTorch's memory cache alone inside the loop.",
        "# remove torch.cuda.empty_cache(); if memory is short or shapes vary, start with\n"
        "# PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ),
    "async_d2h_copy": (
        "Copy into a pinned buffer on its own stream, and read it a step later.",
        "side.wait_stream(torch.cuda.current_stream())\n"
        "with torch.cuda.stream(side):\n"
        "    pinned.copy_(result, non_blocking=True)  # torch.empty(..., pin_memory=True)\n"
        "result.record_stream(side)  # side.synchronize() before reading `pinned`",
    ),
    "cuda_graph": (
        "Launch less: replay the step as a CUDA graph, or use a larger batch.",
        'model = torch.compile(model, mode="reduce-overhead")\n'
        "# or the whole step, optimizer included: with torch.cuda.graph(graph): ...",
    ),
}


@dataclass(frozen=True)
class JobSetup:
    """What the job is seen to do already."""

    loader: Loader | None
    workers_needed: int | None
    cores: int | None
    uses_graphs: bool
    uploads_pinned: bool

    @property
    def workers_to_use(self) -> int | None:
        return self.workers_needed and min(self.workers_needed, self.cores or self.workers_needed)


def general(fix: str, setup: JobSetup) -> Advice:
    text, code = _GENERAL[fix]
    loader = setup.loader
    if fix == "loader_workers":
        if loader and loader.has_workers:
            text = "Give the DataLoader more workers, or make each sample cheaper."
        if setup.workers_to_use != setup.workers_needed:
            text = "Use a worker for each core, and make each sample cheaper."
        code = code.format(workers=setup.workers_to_use or "MORE")
    elif fix == "pinned_async_copy" and setup.uploads_pinned:
        text, code = "The batch is pinned already; copy it without blocking.", code.split("\n")[1]
    elif fix == "pinned_async_copy" and loader and loader.site and loader.site.pin_memory:
        text = "The loader pins its batches, but this tensor is not pinned. Make it on the GPU, or:"
        code = "tensor = tensor.pin_memory().to(device, non_blocking=True)"
    return Advice(fix, text, code)


def advise(owner: Owner, evidence: Evidence, setup: JobSetup) -> list[Advice]:
    def plain(*fixes: str) -> list[Advice]:
        return [general(fix, setup) for fix in fixes]

    match owner:
        case Owner.WAITING_ON_PEER:
            return [Advice(None, "Find the rank that the others wait for.", "nsysan ranks FOLDER")]
        case Owner.EXPOSED_COMMUNICATION:
            text = "A collective also runs while it waits for the slowest rank. Look for one first."
            return [Advice(None, text, "nsysan ranks FOLDER")]
        case Owner.BLOCKING_IO:
            return plain("remove_blocking_io")
        case Owner.INPUT_PIPELINE if restarts_workers(evidence):
            code = "loader = DataLoader(dataset, ..., persistent_workers=True)"
            return [Advice("loader_workers", "Keep the workers from one epoch to the next.", code)]
        case Owner.INPUT_PIPELINE:
            return plain("loader_workers")
        case Owner.ALLOCATOR_CHURN:
            return [_allocator(evidence, setup)]
        case Owner.BLOCKING_H2D_COPY:
            return plain("pinned_async_copy")
        case Owner.BLOCKING_D2H_COPY:
            return plain("async_d2h_copy")
        case Owner.UNOVERLAPPED_COPY:
            return [_overlap(evidence, setup)]
        case Owner.LAUNCH_BOUND if setup.uses_graphs:
            text = (
                "CUDA graphs are in use. Bring more of the step into them, or use a larger batch."
            )
            return [Advice("cuda_graph", text, None)]
        case Owner.LAUNCH_BOUND:
            return plain("cuda_graph")
        case Owner.HOST_SYNC:
            return [_sync(evidence, setup), *_host_work(evidence, setup)]
        case _:
            return _host_work(evidence, setup) or plain("remove_host_work")


def restarts_workers(evidence: Evidence) -> bool:
    return any(host.call in ("fork", "vfork", "posix_spawn") for host in evidence.host)


def _allocator(evidence: Evidence, setup: JobSetup) -> Advice:
    if evidence.host and "Host" in (evidence.host[0].call or ""):
        code = (
            "pinned = torch.empty(shape, pin_memory=True)  # before the loop\npinned.copy_(batch)"
        )
        return Advice("keep_allocator_cache", "Allocate pinned memory once and reuse it.", code)
    return general("keep_allocator_cache", setup)


def _overlap(evidence: Evidence, setup: JobSetup) -> Advice:
    copy = evidence.copies[0] if evidence.copies else None
    if copy and copy.own_stream:
        text = "The copies have their own stream, but no compute runs beside them."
        return Advice(
            None, f"{text} Start them a step earlier, or copy less (uint8, not float32).", None
        )
    if copy and copy.direction == Direction.DEVICE_TO_HOST:
        return Advice("copy_stream", "Copy on a stream of its own.", _GENERAL["async_d2h_copy"][1])
    if copy and copy.direction == Direction.PEER:
        return Advice(None, "Copy between GPUs on a stream of its own, beside other work.", None)
    return general("copy_stream", setup)


def _sync(evidence: Evidence, setup: JobSetup) -> Advice:
    if site := evidence.library_site:
        look = f"Look at {site.via} for an option or input that avoids it."
        return Advice("remove_sync", f"A library waits for the GPU. {look}", None)
    if evidence.triggers and not evidence.triggers[0].scalar:
        code = "# drop torch.cuda.synchronize(), .cpu() and the like; to time a step, use\n"
        code += "end = torch.cuda.Event(enable_timing=True); end.record()  # and read it later"
        return Advice("remove_sync", "Do not wait for the GPU inside the loop.", code)
    return general("remove_sync", setup)


def _host_work(evidence: Evidence, setup: JobSetup) -> list[Advice]:
    work = [h for h in evidence.host if h.cause not in (Cause.LAUNCH_OVERHEAD, Cause.SYNC_LATENCY)]
    if not work:
        return []
    if evidence.collecting_ns >= 0.5 * work[0].ns:
        code = "gc.freeze(); gc.disable()  # before the loop; gc.collect() every 1000 steps"
        return [Advice("remove_host_work", "Collect garbage rarely.", code)]
    if work[0].wait == Wait.GIL:
        return [
            Advice(
                "remove_host_work",
                "Another thread holds the GIL. Move its work to a process.",
                None,
            )
        ]
    if (work[0].call or "").startswith("aten::"):
        text = "The time goes to operators that run on the CPU. Move them to the GPU, or run fewer."
        code = "model = torch.compile(model)\noptimizer = torch.optim.AdamW(..., fused=True)"
        return [Advice("remove_host_work", text, code)]
    if work[0].cause == Cause.HOST_SLEEP:
        return [
            Advice("remove_host_work", "Remove the sleep, or whatever polls, from the loop.", None)
        ]
    return [general("remove_host_work", setup)]
