"""Every fix."""

from importlib import import_module

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.kernel_fix import KernelFix

# The easiest first, and those that start slowly last. Each is the name of its file.
_IDS = (
    "anomaly_off",
    "no_grad",
    "data_on_gpu",
    "loader_workers",
    "persistent_workers",
    "decoded_images",
    "pinned_async_copy",
    "merge_copies",
    "keep_allocator_cache",
    "remove_sync",
    "copy_stream",
    "async_d2h_copy",
    "remove_blocking_io",
    "remove_host_work",
    "no_checkpointing",
    "no_sync",
    "bucket_views",
    "larger_buckets",
    "no_unused_search",
    "cuda_graph",
    "tf32",
    "mixed_precision",
    "channels_last",
    "fused_attention",
    "fused_optimizer",
    "cudnn_benchmark",
    "no_cudnn_attention",
    "static_cache",
    "compile",
    "model_graphs",
)
FIXES: dict[str, Fix] = {id_: import_module(f"{__package__}.{id_}").FIX for id_ in _IDS}
PREDICTED = {id_: fix for id_, fix in FIXES.items() if fix.edit}
OPPORTUNITIES = [fix for fix in FIXES.values() if isinstance(fix, KernelFix)]
TUNABLE = {id_: fix for id_, fix in FIXES.items() if fix.is_tunable}
PERMITS = list(dict.fromkeys(fix.permit for fix in TUNABLE.values() if fix.permit))
