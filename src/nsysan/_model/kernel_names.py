"""The one table of kernel names: cuBLAS, cuDNN, CUTLASS, ATen, Triton, XLA and flash attention.

In each list the first pattern that matches decides. Case is ignored.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from nsysan._model.kernels import PRODUCTS, Clue, Precision, Work

_T = TypeVar("_T")
_LONGEST = 2000  # of a name, as far as it is read


# Matched against the function's own name. Generic ones, such as `Kernel`, go on to the next list.
_WORKS = (
    (Work.MATMUL, r"^triton_tem_.*mm|^triton_b?mm"),
    (Work.FUSED_ATTENTION, r"^triton_tem_.*(attention|flex)"),
    (Work.CONVOLUTION, r"^triton_tem_.*conv"),
    (Work.COMPILED, r"^triton_(poi|red|per|for|tem|spl|mix|unk)_|^triton_(_\d|$)"),
    (
        Work.COPY,
        r"^reshape_and_cache|^CatArray|^concat|^(flip|roll)_|_pad\dd|^(im2col|col2im|vol2col)",
    ),
    (
        Work.FUSED_ATTENTION,
        r"flash_?(fwd|bwd|attn)|fmha|sdpa|attention|(^|_)attn_|^compute_dot_do_o|^convert_dq_to"
        r"|Batch(Prefill|Decode)With|_mla_",
    ),
    (Work.LAYOUT, r"^(ncd?hw|nd?hwc)(To|2)n|^tensorTransform|^genericTranspose|^batched_transpose"),
    (Work.COPY, r"AddPadding|^convertTensor|^(wrapped|input|loop)_(transpose|concatenate|copy)"),
    (
        Work.BATCH_NORM_NHWC,
        r"(batch_?norm|^bn_).*(channels_last|nhwc)|nhwc_batch_?norm|^batchnorm_",
    ),
    (Work.BATCH_NORM_CUDNN, r"^bn_(fw|bw)_|^MIOpenBatchNorm"),
    (Work.BATCH_NORM_ATEN, r"^batch_norm_"),
    (
        Work.OTHER_NORM,
        r"^(fused_add_)?rms_?norm|^_(layer|rms)_norm|^ln_(fwd|bwd)|^cuApply|^cuComputeG",
    ),
    (Work.LAYER_NORM, r"layer_?norm|rms_?norm|^GammaBetaBackwardCUDA|^cuComputePartGrad"),
    (
        Work.GROUP_NORM,
        r"group_?norm|^RowwiseMoments|^Compute\w*(FusedParams|InternalGradients)|^GammaBeta\w*Back",
    ),
    (Work.DEPTHWISE_NHWC, r"(depthwise|_c1_k1).*nhwc|grouped_direct"),
    (Work.DEPTHWISE, r"depthwise|_c1_k1"),
    (
        Work.CONVOLUTION,
        r"[fdw](prop|grad)(?!ient)(\dd)?(_|$)|[sh]\d*cudnn|s\d+cudnn|convolve|winograd|implicit_gemm|^igemm_"
        r"|conv(\dd|_fwd|_bwd|olution)|^fft\dd_|pointwise_mult_and_sum|^cudnn_generated.*conv",
    ),
    (Work.MATMUL_AID, r"gemv|^splitKreduce|^dot_kernel|^reduce_1Block|^scal_kernel|gemmk1|^gemmSN"),
    (Work.MATMUL, r"gemm|^nvjet|matmul|^bmm_|^Cijk_|^marlin|^fused_moe_kernel"),
    (Work.FUSED_OPTIMIZER, r"(?<![a-z])adam|(?-i:Adam)|^kOptimizer|^multi_tensor_(sgd|lamb)"),
    (Work.GRADIENT_CHECK, r"^amp_update_scale"),
    (Work.GRADIENT_NORM, r"^lpnorm_cleanup"),
    (Work.SOFTMAX, r"softmax|^nll_loss|cross_entropy"),
    (Work.POOLING, r"pool(ing)?(\dd)?_|_pool|^upsample_"),
    (
        Work.INDEXING,
        r"embedding_(back|bag|codegen)|^EmbeddingBag|index(_|ing|Select|Func)|gather|scatter|sort|topk"
        r"|^compute_grad_weight|^krn_partial|^Device(Select|Scan|Unique|Compact)|^tensor_kernel_scan",
    ),
    (Work.CAST, r"quant(ize)?_|^(wrapped|loop)_convert|^cast_"),
    (Work.REDUCTION, r"^reduce_kernel|^DeviceReduce|^(wrapped|input|loop)_reduce"),
    (Work.ELEMENTWISE, r"^fused_dropout|^triu_tril"),
    (Work.FUSED_ELEMENTWISE, r"^(wrapped_|loop_\w*fusion)|rotary|act_and_mul|^EigenMetaKernel"),
)
_WORKS_IN_FULL = (
    (Work.GRADIENT_CHECK, r"_amp_(foreach_)?non_finite_check"),
    (
        Work.FUSED_OPTIMIZER,
        r"multi_tensor_apply.*(Fused(Adam|Sgd|Adagrad)|(Adam|SGD|LAMB\w*)Functor)",
    ),
    (Work.GRADIENT_NORM, r"multi_tensor_apply.*(Lp|L2)Norm"),
    (Work.COPY, r"multi_tensor_apply.*Copy"),
    (Work.FOREACH, r"multi_tensor_apply"),
    (Work.CAST, r"float16_copy_kernel|float8_copy_kernel|direct_copy_kernel.*WithCast"),
    (Work.CAST, r"gpu_kernel_impl<(at::native::)?direct_copy_kernel"),
    (Work.COPY, r"elementwise_kernel.*(direct_copy_kernel|copy_device_to_device)"),
    (Work.GROUP_NORM, r"elementwise_kernel.*GroupNorm"),
    (Work.OTHER_NORM, r"elementwise_kernel.*batch_norm_(elementwise|update|calc)"),
    (Work.ELEMENTWISE, r"elementwise_(grid_stride_)?kernel"),
    (Work.FUSED_ATTENTION, r"FlashAttn|AttentionKernel|cutlass.*fmha"),
    (Work.MATMUL_AID, r"gemv|cublasLt::epilogue"),
    (
        Work.CONVOLUTION,
        r"ImplicitGemmConvolution|cutlass\w*[fdw](prop|grad)|(xmma|cask)\w*cudnn|cudnn::cnn",
    ),
    (Work.MATMUL, r"(cutlass|xmma).*gemm"),
)
_CLUES = (
    (Clue.NONE, r"log_?softmax|softmax_warp_\w+<[^>]*\d, (\(bool\)1|true)"),
    (Clue.SOFTMAX_BACKWARD, r"softmax\w*backward"),
    (Clue.SOFTMAX, r"softmax"),
    (Clue.EXP, r"\bexp_kernel"),
    (Clue.LERP, r"lerp"),
    (Clue.ADDCDIV, r"addcdiv|PointwiseOp\w*Functor.*divides"),
)

# What a product multiplies. Its sums are often wider, so the narrowest type in the name decides.
# nvjet spells types in letters: t bfloat16, h float16, s float32, q and r float8, o float4.
_NVJET = r"^nvjet_(sm\d+_)?"
_OPERANDS = (
    (Precision.FLOAT4, rf"{_NVJET}o|e2m1|fp4"),
    (Precision.FLOAT8, rf"{_NVJET}[qr]|e4m3|e5m2|fp8|float8|_f8_"),
    (Precision.INT8, r"int8|_i8|_s8_|imma|_i\d+gemm"),
    (Precision.BFLOAT16, rf"{_NVJET}t|bf16|bfloat16"),
    (Precision.BITS16, r"sdpa.*_f16"),  # cuDNN says f16 for both
    (Precision.FLOAT16, rf"{_NVJET}h|fp?16|half|_h\d*(gemm|cudnn)|hmma|s884"),
    (Precision.TF32, r"tf32|tfloat32|_s1688(gemm|[fdw])"),
    (Precision.FLOAT64, r"f64|_[dz]\d*gemm|^[dz]gemm|<double"),
    (Precision.FLOAT32, rf"{_NVJET}s|fp?32|[sc]gemm|scudnn|float"),
)
_TENSOR_CORES = (
    (
        False,
        r"simt|ffma|_[sdhc]gemm|^[sd]gemm|_[sh]cudnn|convolve|_engine|winograd|^compute_dot|^convert_dq",
    ),
    (
        True,
        r"^nvjet|tensorop|tensor\d+x|[hiwgxq]mma|[shid](884|1688|16816|8816|16832)|tf32|tfloat32|sm100"
        r"|flash|fmha_cutlass\w+_(b?f16|f32\w*sm80)|sdpa|marlin",
    ),
)
# The data of any other kernel.
_TYPES = (
    (Precision.BFLOAT16, r"bfloat16|bf16"),
    (Precision.FLOAT16, r"c10(::|4)Half|__half|float16|fp16"),
    (Precision.FLOAT32, r"\bfloat\b"),
    (Precision.FLOAT64, r"\bdouble\b"),
)


# Matched against a kernel's own name and namespaces, not its arguments.
_COLLECTIVE = re.compile(
    r"(^|::|^_ZN?\d+)([nr]ccl|msccl|nvshmem|rocshmem)"
    r"|cross_device_reduce|(?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter"
    r"|quick_?reduce|multimem_|deep_ep|(inter|intra)node(_ll)?(::|\d)"
    r"|symmetric_memory|(^|::)barrier_(kernel|on_stream)",
    re.IGNORECASE,
)
_COMPUTES_TOO = re.compile(r"gemm|matmul|^triton_\w+_fused|get_dispatch_layout", re.IGNORECASE)


def is_collective(name: str) -> bool:
    own = re.split(r"[<(]", _plain(name[:_LONGEST]), maxsplit=1)[0]
    return bool(_COLLECTIVE.search(own) and not _COMPUTES_TOO.search(own))


def _plain(name: str) -> str:
    text = name.removeprefix("void ").replace("(anonymous namespace)", "").replace("<unnamed>", "")
    return re.sub(r"^std::enable_if<.*?>::type ", "", text)


def _first(table: Iterable[tuple[_T, str]], name: str) -> _T | None:
    return next((value for value, pattern in table if re.search(pattern, name, re.I)), None)


class KernelType(NamedTuple):
    work: Work
    precision: Precision
    tensor_cores: bool | None  # None where the name does not tell
    clue: Clue


@lru_cache(maxsize=4096)
def kernel_type(name: str) -> KernelType:
    """By the name alone. `measure.kernel_work` refines that by the kernels around it."""
    name = name[:_LONGEST]
    function = _function(name)[0]
    work = _first(_WORKS, function) or _first(_WORKS_IN_FULL, name) or Work.OTHER
    work = Work.COMMUNICATION if is_collective(name) else work
    clue = _first(_CLUES, name) or Clue.NONE
    if work == Work.OTHER:
        return KernelType(work, Precision.UNKNOWN, None, clue)
    if work not in PRODUCTS:
        return KernelType(work, _first(_TYPES, name) or Precision.UNKNOWN, False, clue)
    precision = _first(_OPERANDS, name) or Precision.UNKNOWN
    tensor_cores = _first(_TENSOR_CORES, name)
    if precision == Precision.FLOAT32 and tensor_cores:
        precision = Precision.TF32
    elif tensor_cores is None and precision == Precision.FLOAT32:
        tensor_cores = False
    return KernelType(work, precision, tensor_cores, Clue.NONE)


_GENERIC = re.compile(r"elementwise|multi_tensor|^reduce_kernel|^Kernel2?$|^(device_)?kernel$")
_OPERATION = re.compile(
    r"\w*(?:Functor|_functor|Ops|_kernel|KernelImpl|_impl|_cuda|launch_clamp)\w*"
    r"|cutlass\w*_\d+x\d+\w*|ImplicitGemmConvolution\w*|Gemm(?:Universal|Grouped)\w*|FlashAttn\w+"
)
_UNTELLING = re.compile(r"gpu_(index_)?kernel\w*|[AB]?(Unary|Binary)Functor")
_FOREACH_OPERATION = re.compile(
    r"std::(multiplies|divides|plus|minus)|(Sqrt|Lerp|_amp_[a-z_]+?check)"
)
_LENGTH = re.compile(r"\d{1,3}")
_TUNING = re.compile(r"(?<=\d)_(stage\d|warp(group)?size|knob_\d).*")


def _function(name: str) -> tuple[str, str]:
    """The function's own name, and all that follows it."""
    if name.startswith("_Z"):
        return _demangled(name)
    head, *rest = re.split(r"[<(]", _plain(name), maxsplit=1)
    return head.rsplit("::", 1)[-1].strip() or name[:80], "".join(rest)


def _demangled(name: str) -> tuple[str, str]:
    """Profilers leave the longest names mangled. There each word follows its length."""
    words: list[str] = []
    own = at = 0
    while length := _LENGTH.search(name, at):
        own += own == len(words) and (not words or length.start() == at)
        at = length.end() + int(length[0])
        words.append(name[length.end() : at])
    return (words[own - 1], " ".join(words[own:])) if words and words[own - 1] else (name[:80], "")


@lru_cache(maxsize=4096)
def short_kernel_name(name: str) -> str:
    """A C++ kernel name without its namespaces and arguments, but with the operation it applies."""
    short, rest = _function(name[:_LONGEST])
    if not _GENERIC.search(short):
        return _TUNING.sub("", short)
    if not (inner := _OPERATION.search(_UNTELLING.sub("", rest))):
        return short
    if inner[0].startswith("cutlass"):
        return inner[0]
    detail = "multi_tensor" in short and _FOREACH_OPERATION.search(rest)
    return f"{short}<{inner[0]}, {detail[1] or detail[2]}>" if detail else f"{short}<{inner[0]}>"
