"""A launch too small to fill the GPU."""

import numpy as np

from nsysan._analysis.traps.signs import NEVER, Signs, holding, lacking
from nsysan._analysis.traps.trap import KERNELS, ON_HOST, Trap
from nsysan._base.intervals import Intervals, intersect, subtract, union
from nsysan._model.events import OpKind
from nsysan._model.names import OPTIMIZER_RANGE

_LONG_NS = 20_000  # a shorter kernel has little work to share out
_MOST_OPS = 1_000_000  # beyond this, reading the grids would slow the diagnosis
_MANY_TENSORS = 200  # kernels in an update


def _few_blocks(t: Signs, kernel: str | None = None) -> Intervals:
    """Long kernels that have blocks for at most a third of the multiprocessors, and run alone."""
    if not (t.events.load_grids and t.device.multiprocessors) or len(t.events.ops) > _MOST_OPS:
        return NEVER
    if (named := t.kernels(kernel) if kernel else None) is not None and not named:
        return NEVER
    ops, blocks = t.ops, t.events.load_grids()[t.activity.rows]
    few = (ops.kind == OpKind.KERNEL) & (blocks > 0) & (blocks <= t.device.multiprocessors // 3)
    few &= ops.end - ops.start >= _LONG_NS
    # In the order of their start, one that begins before an earlier one ends runs beside it.
    kernels = np.flatnonzero(ops.kind <= OpKind.GRAPH)
    reach = np.maximum.accumulate(ops.end[kernels])[:-1]
    beside = union(ops.start[kernels[1:]], np.minimum(ops.end[kernels[1:]], reach))
    alone = subtract(union(ops.start[few], ops.end[few]), beside)
    return intersect(alone, named) if named else alone


def _single_tensor_updates(t: Signs) -> Intervals:
    """Lightning's range of the update also holds the model's passes, and so its products."""
    updates = t.ranges(OPTIMIZER_RANGE.pattern)
    if not updates or t.kernels("multi_tensor_apply"):
        return NEVER
    updates = lacking(updates, t.ranges("^autograd::engine|^backward$"))
    return holding(updates, t.calls("LaunchKernel"), _MANY_TENSORS)


def _cell_loops(t: Signs) -> Intervals:
    """The gaps between cells that follow each other closely."""
    cells = t.each_step(t.kernels("(lstm|gru)_cell_(for|back)ward"), 10)
    near = np.diff(t.position(cells.start)) <= 12
    return union(cells.start[:-1][near], cells.end[1:][near])


TRAPS = (
    Trap(
        "optimizer_by_tensor",
        "The optimizer updates the parameters one by one, with several small kernels for each",
        "Update all parameters together",
        "Give it `fused=True` or `foreach=True`, and few parameter groups. In an optimizer of your "
        "own, use the `torch._foreach_` functions.",
        ON_HOST,
        _single_tensor_updates,
        frames=r"^torch/optim/\w+\.py:_single_tensor_",
        only=("pytorch",),
    ),
    Trap(
        "recurrent_cells",
        "A recurrent layer launches its kernels for one time step at a time, without cuDNN",
        "Run the whole sequence in one call",
        "Use `nn.LSTM` or `nn.GRU` in place of a loop over cells, with `cudnn.enabled` left True. "
        "If each step needs the last one's output, replay the loop as a CUDA graph.",
        ("launch_bound",),
        _cell_loops,
    ),
    Trap(
        "attention_few_blocks",
        "attention with too few blocks to fill the GPU: one for each sequence and head",
        "Split attention over the keys, or batch more sequences",
        "With one query and many keys, use a kernel that splits them, such as flash attention's "
        "`flash_attn_with_kvcache` or FlashInfer's. A mask keeps PyTorch from doing so.",
        (KERNELS,),
        lambda t: _few_blocks(t, "(?i)fmha|flash|attention|attn|sdpa"),
    ),
    Trap(
        "scan_few_blocks",
        "scans, sorts or selections over a few long rows, with too few blocks to fill the GPU",
        "Give them more rows, or the last dimension",
        "They share out rows, not the length of one. Put the long dimension last and make it "
        "contiguous; or work on parts of it as rows, and combine those.",
        (KERNELS,),
        lambda t: _few_blocks(t, "tensor_kernel_scan|gatherTopK|[sS]ort"),
    ),
    Trap(
        "batch_norm_few_blocks",
        "batch norm with one block for each channel, which are too few to fill the GPU",
        "Put the channels last",
        "With `model.to(memory_format=torch.channels_last)` its kernels share out the positions "
        "too. A larger batch adds no blocks.",
        (KERNELS,),
        lambda t: _few_blocks(t, "batch_norm_(backward|collect_statistics)_kernel|bn_[fb]w_.*1C11"),
        numerics="Rounding changes.",
    ),
    Trap(
        "few_blocks",
        "kernels whose grid has too few blocks to fill the GPU, so that most of its "
        "multiprocessors (SMs) are idle",
        "Give each launch more blocks",
        "Use a larger batch, or join small calls into one. In a kernel of your own, use smaller "
        "tiles or split the long loop across blocks. Independent work can run on other streams.",
        (KERNELS,),
        _few_blocks,
        general=True,
    ),
)
