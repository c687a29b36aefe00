"""Float32 matrix products that leave the tensor cores idle."""

from nsysan._analysis.opportunities.kind import Job, OpportunityKind, Remedy
from nsysan._analysis.opportunities.mix import Factor, Mix
from nsysan._base.intervals import Array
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
    return {KIND.subject: products & mix.held_in(Precision.FLOAT32)}


def _shorten(mix: Mix) -> None:
    assert mix.tensor_cores
    move_to_tensor_cores(mix, mix.tensor_cores)


def _advise(job: Job) -> Remedy:
    if job.pytorch:
        return Remedy(
            "Let float32 matrix products use the tensor cores. Set this once, at the start.",
            'torch.set_float32_matmul_precision("high")',
        )
    how = {
        "jax": 'Set jax_default_matmul_precision to "tensorfloat32"',
        "tensorflow": "Turn on tf.config.experimental.enable_tensor_float_32_execution",
    }.get(job.framework or "", "Give cuBLAS the math mode CUBLAS_TF32_TENSOR_OP_MATH")
    return Remedy(f"{how}, so that float32 matrix products use the tensor cores.")


KIND: OpportunityKind = OpportunityKind(
    "tf32",
    "Allow TF32",
    "float32 matrix products without tensor cores",
    "Inputs are rounded from 23 bits of mantissa to 10. Their range and the sums stay float32.",
    _find,
    _shorten,
    _advise,
    order=51,
    moot="TF32 is in use, the GPU lacks it, or no matrix product runs in float32",
    assumes="Matrix products are large enough for the tensor cores, and not memory, to limit them.",
)
