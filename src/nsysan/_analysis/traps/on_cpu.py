"""Work, or its data, that fell to the CPU."""

import numpy as np

from nsysan._analysis.traps.signs import MS, NEVER, Signs, holding, longer
from nsysan._analysis.traps.trap import IN_COPIES, KERNELS, ON_HOST, Trap
from nsysan._base.intervals import Intervals, union
from nsysan._model.events import Direction, Memory, OpKind
from nsysan._model.names import OPTIMIZER_RANGE

_WORK = ("host_bound", "host_sync")
_LAYERS = r"^aten::(embedding|linear$|(add|b)?mm$|matmul|conv\w|mkldnn|\w*(layer|batch)_norm|lstm)"
_INSIDE = 0.05  # of a step's kernels, on each side
_PAGING = 0.2  # of a kernel's time


def _on_cpu(t: Signs, ranges: str) -> Intervals:
    return t.without_launches(longer(t.ranges(ranges), MS))


def _round_trips(t: Signs) -> Intervals:
    """A download and then an upload, inside a step. At its edge that is the next batch."""
    if not t.steps or not (down := t.copies(Direction.DEVICE_TO_HOST)):
        return NEVER
    up = t.copies(Direction.HOST_TO_DEVICE)
    trips = holding(holding(t.stalls, down), up)
    done = t.activity.compute.before
    step = (np.searchsorted(t.steps.edges, trips.start, "right") - 1).clip(0, len(t.steps) - 1)
    begun, ended = done(t.steps.edges[step]), done(t.steps.edges[step + 1])
    share = (done(trips.start) - begun) / (ended - begun).clip(1)
    first_down = down.start[np.searchsorted(down.end, trips.start, "right")]
    last_up = up.start[np.searchsorted(up.start, trips.end) - 1]
    return t.each_step(trips[(share > _INSIDE) & (share < 1 - _INSIDE) & (first_down < last_up)])


def _paging(t: Signs) -> Intervals:
    """Migrations that no call asked for lie inside the kernels that fault."""
    if not (moves := t.copies(memory=Memory.MANAGED)) or t.calls("MemPrefetch"):
        return NEVER
    ops = t.ops[t.ops.kind == OpKind.KERNEL]
    ops = ops[moves.within(ops.start, ops.end) > _PAGING * (ops.end - ops.start)]
    return t.each_step(union(ops.start, ops.end))


TRAPS = (
    Trap(
        "optimizer_on_cpu",
        "The optimizer runs on the CPU while the GPU waits, as it does for offloaded parameters",
        "Offload less, or fuse the optimizer",
        "If its state fits, keep it on the GPU: turn CPU offloading off, and shard it or store "
        "it in 8 bits. If not, give Adam `fused=True`, which also works on the CPU, or use "
        "DeepSpeed's CPUAdam; check that OMP_NUM_THREADS is not 1, as torchrun sets it.",
        _WORK,
        lambda t: t.each_step(_on_cpu(t, OPTIMIZER_RANGE.pattern)),
        frames=r"^deepspeed/ops/adam/cpu_adam\.py",
        owns=True,
    ),
    Trap(
        "random_on_cpu",
        "Random numbers are drawn on the CPU, on one core, while the GPU waits",
        "Draw them on the GPU",
        "Give `device=` to `torch.randn` and its like, in place of `.to(device)` afterwards. A "
        "seed then gives other numbers.",
        _WORK,
        lambda t: t.each_step(_on_cpu(t, r"^aten::(rand\w*|normal_?|uniform_|bernoulli_?)$")),
        owns=True,
    ),
    Trap(
        "layers_on_cpu",
        "A part of the network computes on the CPU, while the GPU waits",
        "Move that part to the GPU",
        "`model.to(device)` misses modules in a plain list or dict, and tensors that are no "
        "buffers. If it is there to save memory, as a large embedding may be, run it a batch "
        "ahead.",
        _WORK,
        lambda t: t.each_step(_on_cpu(t, _LAYERS)),
        owns=True,
    ),
    Trap(
        "layers_offloaded",
        "Layers that `device_map` left on the CPU or the disk are uploaded for every pass",
        "Fit the model on the GPU",
        "`model.hf_device_map` shows which. Load it in 16 bits or quantised, or raise "
        "`max_memory`; failing that, give each pass a larger batch.",
        (*IN_COPIES, *ON_HOST),
        lambda t: t.each_step(t.syncs_via(r"accelerate/utils/modeling\.py")),
        frames=r"^accelerate/utils/modeling\.py:set_module_tensor_to_device$",
    ),
    Trap(
        "activations_offloaded",
        "`save_on_cpu` sends each saved activation to the CPU and back",
        "Keep the activations on the GPU",
        "If they do not fit, recompute them with `torch.utils.checkpoint`, or at least give "
        "`save_on_cpu` `pin_memory=True`.",
        (*IN_COPIES, *ON_HOST),
        lambda t: t.syncs_via(r"torch/autograd/graph\.py\S* \.(cpu|to|copy_)"),
        frames=r"^torch/autograd/graph\.py:(pack_to|unpack_from)_cpu$",
    ),
    Trap(
        "cpu_library",
        "SciPy or scikit-learn computes on the CPU in each step, while the GPU waits",
        "Do that on the GPU, or once an epoch",
        "For a metric, gather the predictions and score them at the epoch's end. For a part of the "
        "loss, such as a matching, use a PyTorch or CuPy version, or one call for the whole batch.",
        _WORK,
        frames="^(scipy|sklearn)/",
    ),
    Trap(
        "managed_memory_paging",
        "kernels that wait for pages of unified memory to migrate",
        "Move the data before the kernels need it",
        "Prefetch it with `cudaMemPrefetchAsync`, or use device memory. If it is larger than the "
        "GPU's memory, pages are evicted and fault in again: work on parts that fit.",
        (KERNELS,),
        _paging,
    ),
    Trap(
        "round_trip",
        "In the middle of each step, data goes to the CPU, is worked on there and comes back",
        "Keep that work on the GPU",
        "Look for `.cpu()` or `.numpy()` in the model or the loss, or for an operator with no GPU "
        "kernel, which some runtimes run on the CPU without a word.",
        (*_WORK, *IN_COPIES),
        _round_trips,
        owns=True,
        general=True,
    ),
)
