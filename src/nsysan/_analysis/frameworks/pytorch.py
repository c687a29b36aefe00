from nsysan._analysis.frameworks.framework import Framework, Trap

_FUSE = "Use a fused optimizer"
SCALER = Trap(
    "host_sync",
    r"torch/(cuda/)?amp/grad_scaler",
    _FUSE,
    "GradScaler reads a flag from the GPU in every step, unless the optimizer is fused. That is "
    "for Adam and AdamW, whose results change in their last bits. Fused SGD can then give NaN.",
    "fused_optimizer",
)
_COUNT = "The optimizer reads its step count from the GPU."
_UNCHECKED = "Give it `validate_args=False`."
_CLASSIFYING = "torchmetrics/(functional/)?classification/"
FRAMEWORK = Framework(
    "pytorch",
    packages=("torch", "torchdata", "torchmetrics", "accelerate"),
    signs=r"at::native|at_cuda_detail|^aten::|^ProfilerStep#|^pt_|^torch/|^_ZN2at",
    traps=(
        SCALER,
        Trap("host_sync", "torch/optim/(adamw?|optimizer)\\.py", _FUSE, _COUNT, "fused_optimizer"),
        Trap("host_sync", _CLASSIFYING, "Skip the metric's checks", _UNCHECKED),
        Trap(
            "host_sync",
            "torchmetrics/aggregation",
            "Skip the metric's check for NaN",
            'Give it `nan_strategy="disable"`.',
        ),
        Trap("host_sync", "torch/distributions/", "Skip the checks", _UNCHECKED),
    ),
)
