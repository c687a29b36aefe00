"""A slow kernel that stands in where the fast one does not apply."""

from nsysan._analysis.traps.signs import NEVER, Signs
from nsysan._analysis.traps.trap import KERNELS, Trap
from nsysan._base.intervals import Intervals, join

_ROUNDING = "Rounding changes."


def _math_attention(t: Signs) -> Intervals:
    """Without operators' ranges, its softmax gives it away: only that one looks for -inf."""
    if named := t.ranges("^aten::_scaled_dot_product_attention_math"):
        return t.launched_in(named)
    if not t.kernels("isneginf"):
        return NEVER
    return t.kernels(r"isneginf|where_kernel|(?<!Log)SoftMax\w*Epilogue|softmax_warp")


def _unfolded_convolutions(t: Signs) -> Intervals:
    named = t.launched_in(t.ranges("^aten::(_?slow_conv|thnn_conv)"))
    return join(named, t.kernels("vol2col_kernel|vol2im_kernel|conv_depthwise3d_cuda"))


TRAPS = (
    Trap(
        "unaligned_products",
        "matrix products on slow kernels, because a size is not a multiple of 8",
        "Pad the odd size",
        "Round it up to a multiple of 8, or better of 64. Most often it is the vocabulary or the "
        "number of classes: 50,257 becomes 50,304. In transformers, call "
        "`model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64)`.",
        (KERNELS,),
        lambda t: t.kernels(r"tensorop(?!_[dz])\w*gemm\w*_align[12](?!\d)"),
        numerics="The weights' shape changes. Mask or cut off the added outputs.",
    ),
    Trap(
        "attention_math",
        "`scaled_dot_product_attention` falling back to its unfused math backend",
        "Give attention inputs that a fused kernel takes",
        "The call falls back to its math backend, without a word. Give it four dimensions, "
        "16-bit inputs and a head width that is a multiple of 8. In float32, repeat grouped keys "
        "first, in place of `enable_gqa`. Inside `sdpa_kernel([SDPBackend.FLASH_ATTENTION, "
        "SDPBackend.EFFICIENT_ATTENTION])` it says why each refuses.",
        (KERNELS,),
        _math_attention,
        fix="fused_attention",
        numerics=_ROUNDING,
    ),
    Trap(
        "attention_with_mask",
        "16-bit attention on the memory-efficient kernel, as happens where it is given a mask",
        "Do without the attention mask",
        "If it is only causal, pass `is_causal=True` and no `attn_mask`. For padding, pack the "
        "sequences and use a variable-length kernel; for other patterns, a compiled "
        "`flex_attention`.",
        (KERNELS,),
        lambda t: t.kernels(r"fmha_cutlass[FB]_b?f16\w*_sm80"),
        numerics=_ROUNDING,
    ),
    Trap(
        "bfloat16_emulated",
        "bfloat16 products without tensor cores, which this GPU has only for float16",
        "Use float16 on this GPU",
        "Before Ampere, bfloat16 is emulated. Load or autocast to float16, and in training add a "
        "GradScaler.",
        (KERNELS,),
        lambda t: t.kernels(r"magma_sgemmEx_kernel<[^>]*bfloat16"),
        numerics="float16 overflows above 65,504. Check that the loss or the accuracy holds.",
    ),
    Trap(
        "float64",
        "kernels in float64, which most GPUs run many times slower",
        "Compute in float32",
        "One float64 tensor makes all that it touches float64. Look for `torch.from_numpy`, whose "
        "arrays are float64 by default, and add `.float()`.",
        (KERNELS,),
        lambda t: t.kernels(
            r"dgemm|_d\d+gemm|gemm_f64|(Functor\w*|_functor|Ops?|convolve\w*)<double"
        ),
        only=("pytorch",),
        numerics="Values keep 7 significant digits, not 16.",
    ),
    Trap(
        "convolution_without_cudnn",
        "convolutions on PyTorch's own slow kernels, in place of cuDNN's",
        "Let cuDNN run the convolutions",
        "Check that `torch.backends.cudnn.enabled` is True. If it is, cuDNN or this release of "
        "PyTorch refuses the case: try `channels_last_3d`, another precision, a smaller batch or a "
        "newer release.",
        (KERNELS,),
        _unfolded_convolutions,
        numerics=_ROUNDING,
    ),
    Trap(
        "naive_convolution",
        "convolutions on the library's slowest kernels, which take any shape",
        "Give the convolutions a shape with a fast kernel",
        "Make the channels a multiple of 8, and keep each tensor under 2³¹ values by splitting the "
        "batch. Try `channels_last`, and let the library search: `cudnn.benchmark = True`.",
        (KERNELS,),
        lambda t: t.kernels(r"naive_conv|grouped_direct_kernel|convolve\w*_sgemm<(__half|__nv_bf)"),
        numerics=_ROUNDING,
    ),
    Trap(
        "index_backward",
        "the backward pass of `x[index]`, which sorts the indices and adds up repeated ones in "
        "turn",
        "Index with `index_select`",
        "`torch.index_select`, `torch.gather` and `F.embedding` add repeated indices in "
        "parallel. If you use those already, `torch.use_deterministic_algorithms(True)` sends "
        "them here, as it does `scatter_add` and `index_add`.",
        (KERNELS,),
        lambda t: t.kernels("indexing_backward_kernel"),
        general=True,  # deterministic mode sends those three there too
        numerics="Rounding then differs from run to run.",
    ),
    Trap(
        "dequantizing",
        "bitsandbytes converting weights or activations around each product",
        "Quantise only if memory is short",
        "`load_in_8bit` and `load_in_4bit` save memory and cost time. Load the model in 16 bits if "
        "it fits; for inference, GPTQ and AWQ have kernels that need no conversion.",
        (KERNELS,),
        lambda t: t.kernels(
            "kDequantizeBlockwise|kdequant_mm_int32|kInt8VectorQuant|kDoubleRowCol"
        ),
        numerics="The weights are rounded differently.",
    ),
    Trap(
        "growing_cache",
        "the copying of the whole cache of keys and values, to add each token",
        "Use a static cache",
        'In transformers, give `generate()` `cache_implementation="static"`. In your own loop, '
        "allocate the cache at its full length and write into it.",
        (KERNELS,),
        lambda t: t.kernels("CatArrayBatchedCopy"),
        only=("generation",),
    ),
)
