"""A library's own syncs, and its own work in each step."""

import re

import numpy as np

from nsysan._analysis.traps.signs import NEVER, Signs
from nsysan._analysis.traps.trap import AFTER_SYNC, IN_COPIES, ON_HOST, Trap
from nsysan._base.intervals import Intervals, join, outermost, union

_UNCHECKED = "Give it `validate_args=False`."
_FUSE = "Use a fused optimizer"
_SYNC = "remove_sync"
_RESUMES = re.compile(r"torch_dynamo_resume_in_\w*_at_(\d+)$")


def _graph_breaks(t: Signs) -> Intervals:
    """What follows a break is a function of its own, which runs inside the region before it."""
    regions = t.named_ranges("^Torch-Compiled Region")
    regions = regions[np.argsort(regions.start, kind="stable")]
    broken = regions[~outermost(regions.start, regions.end)]
    synced = t.syncs_in("^Torch-Compiled Region") if len(regions) else NEVER
    resumed = {(f.file, m[1]) for f in t.events.frames if (m := _RESUMES.match(f.function))}
    at_breaks = t.syncs_at(lambda site: (site.file, str(site.line)) in resumed)
    return join(union(broken.start, broken.end), synced, at_breaks)


def _experts(t: Signs) -> Intervals:
    return t.syncs_via(r"transformers/models/\w*(moe|mixtral|deepseek|dbrx|jamba|gpt_oss)")


TRAPS = (
    Trap(
        "graph_breaks",
        "Graph breaks cut the compiled model into pieces, with Python between them",
        "Remove the graph breaks",
        "TORCH_LOGS=graph_breaks lists them, and `fullgraph=True` stops at the first. The usual "
        "causes are `if tensor`, `.item()` and `print` inside `forward()`: use `torch.where`, or "
        "return the value and check it outside the model. If launching still sets the pace then, "
        'compile with `mode="reduce-overhead"`.',
        ON_HOST,
        _graph_breaks,
        frames=":torch_dynamo_resume_in_",
        slows_launches=True,
    ),
    Trap(
        "grad_scaler",
        "GradScaler reads a flag from the GPU in every step, unless the optimizer is fused",
        _FUSE,
        "That is for Adam and AdamW, whose results change in their last bits. Fused SGD can then "
        "give NaN.",
        AFTER_SYNC,
        lambda t: join(
            t.syncs_via("torch/(cuda/)?amp/grad_scaler"), t.syncs_after("non_finite_check")
        ),
        fix=_SYNC,
        through="fused_optimizer",
    ),
    Trap(
        "optimizer_step_count",
        "The optimizer reads its step count from the GPU",
        _FUSE,
        "It keeps the count there.",
        AFTER_SYNC,
        lambda t: t.syncs_via(r"torch/optim/(adamw?|optimizer)\.py"),
        fix=_SYNC,
        through="fused_optimizer",
    ),
    Trap(
        "metrics_each_step",
        "Calling a torchmetrics metric computes its value for every batch, in many small kernels",
        "Update the metrics, and compute them once an epoch",
        "Call `metric.update(preds, target)` in the step, and `metric.compute()` at the epoch's "
        "end. Give classification metrics `validate_args=False`: their checks wait for the GPU.",
        ON_HOST,
        frames=r"^torchmetrics/metric\.py:(forward|_forward_\w+)$",
    ),
    Trap(
        "metric_checks",
        "torchmetrics checks the values of each batch, and waits for the GPU to do so",
        "Skip the metric's checks",
        _UNCHECKED,
        AFTER_SYNC,
        lambda t: t.syncs_via("torchmetrics/(functional/)?classification/"),
        frames=r"^torchmetrics/.*_tensor_validation$",
        fix=_SYNC,
    ),
    Trap(
        "metric_nan_check",
        "A torchmetrics mean or sum looks for NaN in each value, and waits for the GPU to do so",
        "Skip the metric's check for NaN",
        'Give it `nan_strategy="disable"`.',
        AFTER_SYNC,
        lambda t: t.syncs_via("torchmetrics/aggregation"),
        fix=_SYNC,
    ),
    Trap(
        "distribution_checks",
        "`torch.distributions` checks its arguments, and waits for the GPU to do so",
        "Skip the checks",
        _UNCHECKED,
        AFTER_SYNC,
        lambda t: t.syncs_via("torch/distributions/"),
        fix=_SYNC,
    ),
    Trap(
        "lightning_logging",
        "Lightning reads each logged value from the GPU, for its logger or its progress bar",
        "Log less often",
        "Raise the Trainer's `log_every_n_steps`, and log without `prog_bar=True`.",
        AFTER_SYNC,
        lambda t: t.syncs_via("(pytorch_)?lightning/"),
        only=("lightning",),
        fix=_SYNC,
    ),
    Trap(
        "trainer_nan_filter",
        "The Trainer looks for NaN in each loss, and waits for the GPU to do so",
        "Stop the Trainer's check for NaN",
        "Give TrainingArguments `logging_nan_inf_filter=False`.",
        AFTER_SYNC,
        lambda t: t.syncs_via(r"transformers/trainer\S* (bool|$)"),
        fix=_SYNC,
    ),
    Trap(
        "attention_mask_check",
        "transformers reads the attention mask back, to see whether anything is padded",
        "Leave out the attention mask",
        "That is right only where nothing is padded. With `use_cache=False` the model then looks "
        "for packed sequences instead, which also waits.",
        AFTER_SYNC,
        lambda t: t.syncs_via("transformers/(masking|modeling_attn_mask)_utils"),
        only=("training",),
        fix=_SYNC,
    ),
    Trap(
        "flash_attention_unpadding",
        "For flash attention, transformers reads the sequences' lengths back in every layer",
        "Give the lengths with the batch",
        "Pack it with `DataCollatorWithFlattening(return_flash_attn_kwargs=True)`, or load the "
        'model with `attn_implementation="sdpa"`.',
        AFTER_SYNC,
        lambda t: t.syncs_via("transformers/modeling_flash_attention_utils"),
        fix=_SYNC,
    ),
    Trap(
        "expert_loop",
        "A mixture of experts loops over them in Python, and waits for each one's tokens",
        "Run the experts as one grouped product",
        'In transformers 5, load the model with `experts_implementation="grouped_mm"`.',
        AFTER_SYNC,
        _experts,
    ),
    Trap(
        "causal_mask_check",
        "`nn.Transformer` compares each mask with a causal one, and waits for the answer",
        "Say whether the mask is causal",
        "Pass `is_causal=True` or `False` with it; to a decoder, `tgt_is_causal`.",
        AFTER_SYNC,
        lambda t: t.syncs_via(r"torch/nn/modules/transformer\.py\S* bool"),
        frames=":_detect_is_causal_mask$",
        fix=_SYNC,
    ),
    Trap(
        "batch_norm_average",
        "Batch norm with `momentum=None` reads its count of batches from the GPU in every layer",
        "Give batch norm a momentum",
        "Its running statistics then become a moving average, as by default (0.1).",
        AFTER_SYNC,
        lambda t: t.syncs_via(r"torch/nn/modules/batchnorm\.py"),
        fix=_SYNC,
    ),
    Trap(
        "linalg_error_check",
        "`torch.linalg` reads a status from the GPU after each factorisation",
        "Skip the check for errors",
        "Call `cholesky_ex`, `inv_ex`, `solve_ex` or `lu_factor_ex`, and look at their `info` "
        "rarely. `eigh` and `svd` have no such form: give them one batch in place of a loop.",
        AFTER_SYNC,
        lambda t: t.syncs_in(r"^aten::(_?linalg_(?!\w*norm)|inverse|cholesky)"),
        fix=_SYNC,
    ),
    Trap(
        "size_from_values",
        "An operator whose result's size hangs on its values, such as indexing by a mask, "
        "`nonzero` or `unique`, waits for the GPU to learn that size",
        "Keep shapes fixed",
        "Multiply by the mask, or use `torch.where(mask, a, b)` or `masked_fill`. Give "
        "`repeat_interleave` its `output_size`, and `one_hot` its `num_classes`. Count with "
        "`scatter_add_` in place of `bincount`.",
        AFTER_SYNC,
        lambda t: join(
            t.syncs_in(
                r"^aten::(nonzero|masked_select|_?unique|bincount|repeat_interleave|one_hot)"
            ),
            t.syncs_after(r"DeviceReduce\w*Kernel.*NonZeroOp"),
        ),
        fix=_SYNC,
        general=True,
    ),
    Trap(
        "unsorted_sequences",
        "Packing sequences that are not sorted sends their order to the GPU and back, and waits "
        "each time",
        "Sort each batch by length",
        "Do so in `collate_fn`, longest first, and give `pack_padded_sequence` "
        "`enforce_sorted=True`.",
        (*AFTER_SYNC, *IN_COPIES),
        lambda t: t.syncs_via("torch/nn/utils/rnn"),
        fix=_SYNC,
    ),
)
