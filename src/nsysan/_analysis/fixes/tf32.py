"""Float32 matrix products that leave the tensor cores idle."""

from nsysan._analysis.fixes.fix import NO_GPU, OLD_GPU, Obstacle
from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import Factor, Mix
from nsysan._analysis.fixes.routes import Edits, Flag, Insert, Option, Words
from nsysan._base.arrays import Array
from nsysan._model.gpus import TensorCores
from nsysan._model.kernels import Precision, Work

# The part of a float32 product's time that memory limits, which tensor cores leave as it is.
_MEMORY_PART = {
    Work.MATMUL: Factor(0.13, 0.06, 0.01),
    Work.ATTENTION_MATMUL: Factor(0.45, 0.28, 0.15),
}
_PRODUCTS_PER_CONVOLUTION = 5  # at most, by time, where both are convolutions
_OF_PUBLISHED = Factor(0.9, 1.1, 1.2)  # the lead that tensor cores show, against that on paper


def move_to_tensor_cores(mix: Mix, cores: TensorCores) -> None:
    """At the rate of TF32, or half that of 16 bits."""
    for work, memory in _MEMORY_PART.items():
        which = mix.of(work) & mix.held_in(Precision.FLOAT32)
        parts = zip(memory, cores.lead, _OF_PUBLISHED, strict=True)
        mix.speed_up(which, Factor(*(m + (1 - m) / (lead * seen) for m, lead, seen in parts)))
        mix.precision[which] = Precision.TF32


def _find(mix: Mix) -> dict[str, Array]:
    products = mix.of(*_MEMORY_PART)
    # cuDNN runs some convolutions as TF32 matrix products, whatever is set for the others.
    in_tf32 = mix.time(products & mix.held_in(Precision.TF32))
    in_use = in_tf32 > _PRODUCTS_PER_CONVOLUTION * mix.time(mix.of(Work.CONVOLUTION))
    if in_use or not (mix.tensor_cores and mix.tensor_cores.ampere):
        return {}
    return {FIX.subject: products & mix.held_in(Precision.FLOAT32)}


def _shorten(mix: Mix) -> None:
    assert mix.tensor_cores
    move_to_tensor_cores(mix, mix.tensor_cores)


_SO = ", so that float32 matrix products use the tensor cores."
FIX: KernelFix = KernelFix(
    id="tf32",
    title="Allow TF32",
    label="TF32",
    numerics="Inputs are rounded from 23 bits of mantissa to 10. Their range and the sums stay "
    "float32.",
    routes=(
        Flag(("--tf32", "--allow-tf32")),
        Option(("transformers",), {"tf32": True}),
        Edits(
            "Let float32 matrix products use the tensor cores. Set this once, at the start.",
            (Insert('torch.set_float32_matmul_precision("high")'),),
        ),
        Words(f'Set jax_default_matmul_precision to "tensorfloat32"{_SO}', only=("jax",)),
        Words(
            f"Turn on tf.config.experimental.enable_tensor_float_32_execution{_SO}",
            only=("tensorflow",),
        ),
        Words(f"Give cuBLAS the math mode CUBLAS_TF32_TENSOR_OP_MATH{_SO}"),
    ),
    obstacles=(Obstacle(lambda f: "tf32" in f.settings, "It is on already."), NO_GPU, OLD_GPU),
    # Mixed precision leaves it little to do.
    wanted=lambda job: (
        "mixed_precision" not in job.pending
        and (FIX.id in job.named or not (job.facts.is_half or "mixed_precision" in job.kept))
    ),
    likely=lambda facts: not facts.is_half,
    relieves="kernels",
    subject="float32 matrix products without tensor cores",
    find=_find,
    shorten=_shorten,
    order=51,
    moot="TF32 is in use, the GPU lacks it, or no matrix product runs in float32",
    assumes="Matrix products are large enough for the tensor cores, and not memory, to limit them.",
)
