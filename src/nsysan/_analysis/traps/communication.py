"""Communication that is needless, or takes the wrong way."""

import numpy as np

from nsysan._analysis.measure.launches import launch_times
from nsysan._analysis.traps.signs import MS, NEVER, Signs, holding
from nsysan._analysis.traps.trap import AMONG_RANKS, IN_COPIES, ON_HOST, Trap
from nsysan._base.arrays import Array
from nsysan._base.intervals import EARLIEST, Intervals, join, union
from nsysan._model.events import Direction, Ops
from nsysan._model.names import OPTIMIZER_RANGE

_EXPOSED = ("exposed_communication",)
_REDUCES = "ccl.*(AllReduce|ReduceScatter|Generic)"
_DDP_FORWARD = r"^DistributedDataParallel\.forward"
_REPLICATES = r"^torch/nn/parallel/data_parallel\.py:forward"
_SYNC_NORM = "batch_norm_reduce_statistics"
_MANY, _BRIEF_NS = 50, 100_000  # collectives in a step, and their usual time


def _in_backward(t: Signs, ops: Ops) -> Array:
    named = t.ranges("^autograd::engine|^backward$").contains(launch_times(t.events, ops))
    threads = t.events.calls.thread[ops.call[ops.call >= 0]]
    named[ops.call >= 0] |= t.is_autograd[threads]
    return named


def _last_before(times: Array, limits: Array) -> Array:
    times = np.append(EARLIEST, np.sort(times))
    return np.asarray(times[(np.searchsorted(times, limits) - 1).clip(0)])


def _early_reductions(t: Signs) -> Intervals:
    """Gradients are reduced, a forward pass runs, and they are reduced again, with no update.

    Tensor parallelism reduces in the forward pass as often, and SyncBatchNorm must reduce.
    """
    if not t.communicates or _sync_batch_norm(t):
        return NEVER
    reductions = t.named_ops(_REDUCES)
    if 3 * np.count_nonzero(backward := _in_backward(t, reductions)) <= 2 * len(reductions):
        return NEVER
    reductions = reductions[backward]
    updates = t.ranges(OPTIMIZER_RANGE.pattern).end
    if not len(updates):
        updates = np.sort(launch_times(t.events, t.named_ops("Adam|Sgd|[lL]erp")))
    products = t.named_ops("gemm|nvjet|fprop|Cijk_")
    forward = launch_times(t.events, products)[~_in_backward(t, products)]
    reduced = launch_times(t.events, reductions)
    last_forward = np.append(_last_before(forward, _last_before(reduced, updates)), EARLIEST)
    early = reductions[reduced < last_forward[np.searchsorted(updates, reduced)]]
    return union(early.start, early.end)


def _late_reductions(t: Signs) -> Intervals:
    """There is a backward pass, and no gradient is reduced in it."""
    if not t.communicates or _in_backward(t, t.named_ops(_REDUCES)).any():
        return NEVER
    some = t.ops[:: len(t.ops) // 100_000 + 1]
    backward = some[_in_backward(t, some)]
    reductions = t.named_ops("ccl.*AllReduce")
    launched, updates = launch_times(t.events, reductions), t.ranges(OPTIMIZER_RANGE.pattern).end
    passes = launch_times(t.events, backward)
    # Those that follow the update are of values to log.
    reductions = reductions[_last_before(passes, launched) > _last_before(updates, launched)]
    return t.each_step(union(reductions.start, reductions.end), 4)


def _small_collectives(t: Signs) -> Intervals:
    found = t.each_step(t.kernels("ccl.*(AllReduce|Broadcast)"), _MANY) if t.steps else NEVER
    return found if found and np.median(found.end - found.start) < _BRIEF_NS else NEVER


def _sync_batch_norm(t: Signs) -> Intervals:
    """Each collective directly follows the kernel that makes its statistics."""
    named = t.ranges("^SyncBatchNorm")
    if not t.communicates or not (named or t.kernels(_SYNC_NORM)):
        return NEVER
    backward = t.kernels("batch_norm_backward_reduce")
    after = union(backward.end, backward.end + _BRIEF_NS)
    return join(named, t.kernels("ccl.*AllGather"), holding(t.kernels("ccl.*AllReduce"), after))


def _through_gloo(t: Signs) -> Intervals:
    """Tensors of the GPU go down and up again around a collective on the CPU."""
    if t.communicates or not (down := t.each_step(t.copies(Direction.DEVICE_TO_HOST))):
        return NEVER
    named = t.ranges("^gloo:(all_|reduce|broadcast)", on_any_thread=True)
    if not named and not t.threads("pt_gloo|gloo_tcp"):
        return NEVER
    up = t.copies(Direction.HOST_TO_DEVICE)
    return holding(t.stalls, named or up) if 4 * up.total > down.total else NEVER


def _staged_copies(t: Signs) -> Intervals:
    """One call makes both a download and an upload."""
    if len(t.events.devices) < 2:
        return NEVER
    copies, ops = t.events.copies, t.events.ops
    down, up = (
        ops[copies.op[copies.direction == way]]
        for way in (Direction.DEVICE_TO_HOST, Direction.HOST_TO_DEVICE)
    )
    both = np.intersect1d(down.call[down.call >= 0], up.call)
    staged = Ops.concatenate([each[np.isin(each.call, both)] for each in (down, up)])
    return union(staged.start, staged.end)


def _sends_over_sockets(t: Signs) -> Intervals:
    """Only while it sends: NCCL also polls its sockets while it waits for a late rank."""
    sends = t.os_calls("^send", "NCCL ?(Prog|Sock)")
    return t.each_step(union(sends.start, sends.end + MS)) if t.communicates else NEVER


def _replicates(t: Signs) -> Intervals:
    """With one GPU it only calls the model."""
    if len(t.events.devices) < 2 and not t.communicates:
        return NEVER
    passes = join(t.ranges(r"^DataParallel\.forward"), t.frames(_REPLICATES))
    gradients = t.ranges("^(Broadcast|Gather|Scatter)Backward$")
    return join(passes, gradients, t.activity.collectives) if passes else NEVER


def _unused_search(t: Signs) -> Intervals:
    """The ranks add up a map of integers, and a rank that left a parameter out reads it back."""
    in_ddp = bool(t.ranges(_DDP_FORWARD))
    read = t.syncs_after(r"ccl.*AllReduce\w*_(u?int|[iu])32", by_autograd=not in_ddp)
    return join(t.ranges("search_unused_parameters"), read)


def _barriers(t: Signs) -> Intervals:
    named = t.each_step(t.ranges("^c10d::barrier|^(nccl|gloo):(all_reduce_)?barrier"))
    # The call returns at once, and the wait for its kernel comes just after.
    waits = holding(t.syncs, union(named.start, named.end + _BRIEF_NS))
    return join(named, waits, t.launched_in(named))


TRAPS = (
    Trap(
        "data_parallel",
        "`nn.DataParallel` copies the model to each GPU in every step, and drives all from one "
        "Python process",
        "Use DistributedDataParallel",
        "Start one process for each GPU, with torchrun. The transformers Trainer falls back on "
        "DataParallel when it is started with plain `python` on several GPUs.",
        (*ON_HOST, *AMONG_RANKS, *IN_COPIES),
        _replicates,
        slows_launches=True,
    ),
    Trap(
        "reduces_every_micro_batch",
        "Gradients are reduced after every micro-batch, though only the last before an update "
        "needs it",
        "Reduce once for each update",
        "Run the forward and backward pass of all but the last micro-batch under "
        "`model.no_sync()`; with accelerate, use `accelerator.accumulate(model)`. Under FSDP "
        "that keeps whole gradients on each rank, which takes memory.",
        _EXPOSED,
        _early_reductions,
    ),
    Trap(
        "sync_batch_norm",
        "SyncBatchNorm makes the ranks meet in every such layer, forward and backward",
        "Use plain batch norm",
        "With about 16 samples or more on each GPU, its own statistics usually do. Otherwise "
        "synchronise only some layers, or use GroupNorm. Results change.",
        (*_EXPOSED, *ON_HOST),
        _sync_batch_norm,
        frames=r"^torch/nn/modules/_functions\.py",
    ),
    Trap(
        "buffer_broadcast",
        "DDP broadcasts the model's buffers before every forward pass",
        "Stop the broadcast of buffers",
        "Give DistributedDataParallel `broadcast_buffers=False`; newer releases call it "
        "`forward_sync_buffers`. Each rank then keeps its own running statistics of batch norm.",
        _EXPOSED,
        lambda t: t.launched_in(t.ranges(_DDP_FORWARD), "ccl.*Broadcast"),
        frames=r"^torch/nn/parallel/distributed\.py:_sync_(module_)?buffers$",
    ),
    Trap(
        "unused_parameters",
        "With `find_unused_parameters=True`, DDP searches the graph in every step, and the ranks "
        "compare what they used",
        "Turn the search for unused parameters off",
        "If all are used, leave `find_unused_parameters` False. If the same ones are unused in "
        "every step, freeze them, or give `static_graph=True`.",
        (*ON_HOST, *_EXPOSED),
        _unused_search,
    ),
    Trap(
        "gloo_for_gpu_tensors",
        "The collectives go through gloo, which copies each tensor to the CPU and back",
        "Use NCCL",
        'Call `init_process_group("nccl")`. It needs a GPU for each rank.',
        ("waiting_on_peer", *ON_HOST, *IN_COPIES),
        _through_gloo,
    ),
    Trap(
        "nccl_over_sockets",
        "NCCL sends its data through TCP sockets, not over NVLink, shared memory or InfiniBand",
        "Give NCCL a faster way",
        "NCCL_DEBUG=INFO says which it takes. Unset NCCL_P2P_DISABLE, NCCL_SHM_DISABLE and "
        "NCCL_IB_DISABLE. A container needs the InfiniBand devices or the cloud's NCCL plugin.",
        _EXPOSED,
        _sends_over_sockets,
    ),
    Trap(
        "peer_copy_through_host",
        "Copies between GPUs go through the host's memory, since peer access is off",
        "Let the GPUs reach each other",
        "`nvidia-smi topo -p2p r` shows which pairs can: use those, and in CUDA call "
        "`cudaDeviceEnablePeerAccess`. Where none can, send less between them.",
        IN_COPIES,
        _staged_copies,
    ),
    Trap(
        "object_collectives",
        "Python objects are gathered or broadcast: each is pickled, and waits for the GPU",
        "Send tensors, and less often",
        "Keep results on each rank, and gather them once an epoch; or use `all_gather` on tensors.",
        (*ON_HOST, *AMONG_RANKS, *IN_COPIES),
        frames=r"^torch/distributed/distributed_c10d\.py:\w+_object(_list)?$",
    ),
    Trap(
        "logging_across_ranks",
        "Logged values or metrics are reduced across the ranks in every step",
        "Reduce them once an epoch",
        "Log with `sync_dist=False` in the step, or with `on_step=False, on_epoch=True`. Leave a "
        "metric's `dist_sync_on_step` False.",
        (*ON_HOST, *AMONG_RANKS),
        frames=r"lightning\w*/(fabric/)?utilities/distributed\.py:_sync_ddp$|metric\.py:_sync_dist$",
    ),
    Trap(
        "barrier_each_step",
        "A barrier in every step empties the queue, and makes each rank wait for the slowest",
        "Remove the barrier",
        "The collectives keep the ranks in step already. Keep it only around files that they "
        "share.",
        (*AMONG_RANKS, "host_sync"),
        _barriers,
        general=True,
    ),
    Trap(
        "reduces_after_backward",
        "Gradients are reduced only after the backward pass, so nothing runs beside that",
        "Reduce during the backward pass",
        "DistributedDataParallel does, in buckets, in place of a loop of `all_reduce`. Megatron "
        "has `--overlap-grad-reduce`, and DeepSpeed `overlap_comm`.",
        _EXPOSED,
        _late_reductions,
    ),
    Trap(
        "small_collectives",
        "Each step has many small collectives, whose time is mostly latency",
        "Send them together",
        "Join the tensors and reduce them in one call. With DDP, raise `bucket_cap_mb`.",
        _EXPOSED,
        _small_collectives,
        only=("training",),
        general=True,
    ),
)
