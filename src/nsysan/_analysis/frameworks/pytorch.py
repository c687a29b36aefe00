from nsysan._analysis.frameworks.framework import Framework, Trap

_FUSE = "Use a fused optimizer"
SCALER = Trap(
    "host_sync",
    r"torch/(cuda/)?amp/grad_scaler",
    _FUSE,
    "GradScaler reads a flag from the GPU in every step, unless the optimizer is fused. Adam, "
    "AdamW and SGD take the option; results change in their last bits.",
    "fused_optimizer",
)
_COUNT = "The optimizer reads its step count from the GPU."
_UNCHECKED = "Give it `validate_args=False`."
FRAMEWORK = Framework(
    "pytorch",
    packages=("torch", "torchdata", "torchmetrics", "accelerate"),
    signs=r"at::native|at_cuda_detail|^aten::|^ProfilerStep#|^pt_|^torch/|^_ZN2at",
    traps=(
        SCALER,
        Trap("host_sync", "torch/optim/", _FUSE, _COUNT, "fused_optimizer"),
        Trap("host_sync", "torchmetrics/", "Skip the metric's checks", _UNCHECKED),
        Trap("host_sync", "torch/distributions/", "Skip the checks", _UNCHECKED),
    ),
)
