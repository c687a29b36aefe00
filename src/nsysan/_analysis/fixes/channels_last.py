"""Convolutions whose tensors are turned into the tensor cores' layout and back, again and again."""

from nsysan._analysis.fixes.fix import Obstacle
from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import Factor, Mix
from nsysan._analysis.fixes.routes import Edits, Flag, Insert, Words
from nsysan._base.arrays import Array
from nsysan._model.kernels import Work

_BATCH_NORMS = (Work.BATCH_NORM_CUDNN, Work.BATCH_NORM_ATEN)
_FACTORS = {
    Work.BATCH_NORM_CUDNN: Factor(0.7, 0.5, 0.33),
    Work.BATCH_NORM_ATEN: Factor(0.55, 0.38, 0.22),
    Work.CONVOLUTION: Factor(1.1, 1.0, 0.9),
    Work.DEPTHWISE: Factor(0.9, 0.45, 0.25),
}
_LAYOUT = Factor(0.8, 0.05, 0)  # grouped convolutions still convert
_LAYOUT_WITH_GROUP_NORM = Factor(3.0, 2.0, 1.0)  # which copies its input back to channels first
# The host gains little: cuDNN launches conversions cheaply, and batch norm gains kernels.
_LAYOUT_LAUNCHES = Factor(1.0, 0.6, 0.1)
_NORM_LAUNCHES = Factor(1.6, 1.3, 1.0)


def _find(mix: Mix) -> dict[str, Array]:
    # BatchNorm1d counts as channels last too, so its mere presence says nothing.
    in_use = mix.time(mix.of(Work.BATCH_NORM_NHWC)) > mix.time(mix.of(*_BATCH_NORMS))
    if in_use or not mix.tensor_cores or not mix.of(Work.CONVOLUTION).any():
        return {}
    return {
        "conversions between channels first and last": mix.of(Work.LAYOUT),
        "batch norm with channels first": mix.of(*_BATCH_NORMS),
        "depthwise convolutions with channels first": mix.of(Work.DEPTHWISE),
    }


def _shorten(mix: Mix) -> None:
    for work, factor in _FACTORS.items():
        mix.speed_up(mix.of(work), factor)
    left = _LAYOUT_WITH_GROUP_NORM if mix.of(Work.GROUP_NORM).any() else _LAYOUT
    mix.fuse(mix.of(Work.LAYOUT), left, _LAYOUT_LAUNCHES)
    mix.launches[mix.of(*_BATCH_NORMS)] *= _NORM_LAUNCHES[mix.scenario]
    mix.work[mix.of(Work.DEPTHWISE)] = Work.DEPTHWISE_NHWC
    mix.work[mix.of(*_BATCH_NORMS)] = Work.BATCH_NORM_NHWC


_TEXT = "Keep images with their channels last, as the tensor cores read them."
FIX: KernelFix = KernelFix(
    id="channels_last",
    title="Put channels last",
    label="channels_last",
    numerics="Only rounding changes: other kernels add up in another order.",
    routes=(
        Flag(("--channels-last",)),
        Edits(
            f"{_TEXT} Do this once, before the loop: the first convolution then turns its input. "
            "This is for 2-D convolutions alone. A `.view()` of an output may need `.reshape()`.",
            (Insert("{model}.to(memory_format=torch.channels_last)", lambda m: m.channels_first),),
        ),
        Words(_TEXT),
    ),
    hazards=(
        Obstacle(
            lambda facts: "flat_weights" in facts.uses,
            "`save_file` and `parameters_to_vector` refuse weights with their channels last. Give "
            "them `.contiguous()` copies, and then convert the model.",
        ),
        Obstacle(
            lambda f: "resumes" in f.uses and not all(each.can_fuse for each in f.optimizers),
            "A fused optimizer updates wrongly from a state that was saved with channels first. "
            "Convert the model only in a run that starts afresh.",
        ),
    ),
    obstacles=(
        Obstacle(
            lambda facts: not any(model.channels_first for model in facts.models),
            "The model has no 2-D convolutions with channels first, or it has a 3-D one.",
        ),
    ),
    relieves="kernels",
    fails_with="view size is not|contiguous",
    partners=("mixed_precision",),
    subject="layout conversions and kernels that are slow with channels first",
    find=_find,
    shorten=_shorten,
    order=52,
    moot="channels are last already, the GPU has no tensor cores, or there is no convolution",
    assumes="The convolutions are 2-D, and every layer between them keeps channels last.",
)
