"""Attention written out, so that its scores go to memory and back several times."""

from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import NARROW, Factor, Mix
from nsysan._analysis.fixes.routes import Edits, Keywords, Named, Reshape, Words
from nsysan._base.arrays import Array
from nsysan._model.kernels import Precision, Work

# The fused kernel against the products that it replaces. It skips half the work if causal.
_FLASH = Factor(1.3, 0.75, 0.45)
_FROM_TF32 = Factor(4.3, 3.0, 1.6)  # float32 has no flash attention, and its stand-in no TF32
_FROM_FLOAT32 = Factor(1.65, 1.15, 0.6)
_BEFORE_AMPERE = Factor(1.6, 1.4, 1.2)
_SCORES = Factor(0.1, 0.02, 0)
_COPIES = Factor(0.9, 0.5, 0.3)  # it reads q, k and v where they lie
_PRODUCT_LAUNCHES = Factor(1.0, 0.6, 0.4)
_SCORE_LAUNCHES = Factor(0.3, 0.1, 0)


def _find(mix: Mix) -> dict[str, Array]:
    if mix.of(Work.FUSED_ATTENTION).any() or not mix.tensor_cores:
        return {}
    return {
        "softmax, scaling, masks and casts of attention scores": mix.of(Work.ATTENTION_SCORES),
        "the matrix products around them": mix.of(Work.ATTENTION_MATMUL),
    }


def _shorten(mix: Mix) -> None:
    products = mix.of(Work.ATTENTION_MATMUL)
    mix.fuse(products & mix.held_in(*NARROW), _FLASH, _PRODUCT_LAUNCHES)
    mix.fuse(products & mix.held_in(Precision.TF32), _FROM_TF32, _PRODUCT_LAUNCHES)
    mix.fuse(products & mix.held_in(Precision.FLOAT32), _FROM_FLOAT32, _PRODUCT_LAUNCHES)
    if mix.tensor_cores and not mix.tensor_cores.ampere:
        mix.speed_up(products, _BEFORE_AMPERE)
    mix.fuse(mix.of(Work.ATTENTION_SCORES), _SCORES, _SCORE_LAUNCHES)
    mix.fuse(mix.of(Work.COPY), _COPIES, _COPIES)
    mix.work[products | mix.of(Work.ATTENTION_SCORES)] = Work.FUSED_ATTENTION


_TEXT = "Compute softmax(q·kᵀ)·v in one fused kernel"
_CODE = """\
out = torch.nn.functional.scaled_dot_product_attention(
    q, k, v,
    attn_mask=mask.bool(),  # True attends; a float mask would be added to the scores
    dropout_p=dropout if model.training else 0.0,  # it does not know of eval()
    scale=scale,  # 1.0 if you do not scale
)"""
_LOADED = Named(r".*\bfrom_(pretrained|config)", "attn_implementation")
_BACKEND = Keywords(_LOADED, {}, if_given={"attn_implementation": "sdpa"})
FIX: KernelFix = KernelFix(
    id="fused_attention",
    title="Fuse attention",
    label="fused attention",
    numerics="Rounding changes, and dropout draws other numbers. The attention weights are not "
    "returned.",
    routes=(
        Words(
            f"{_TEXT}, with q, k and v as (batch, head, token, width). Give your own mask, scale "
            "and dropout. `is_causal=True` is faster than a mask, but wrong with a cache of keys. "
            'Transformers models take attn_implementation="sdpa", and '
            "nn.MultiheadAttention `need_weights=False`.",
            _CODE,
            only=("pytorch",),
        ),
        Edits("", (_BACKEND,), only=("eager_attention",), advised=False),
        Edits("", (Reshape.ATTENTION,), advised=False),
        Words(f"{_TEXT}, such as cuDNN's flash attention."),
    ),
    is_exact=True,
    changes_graphs=True,
    partners=("mixed_precision",),
    subject="attention written out as separate kernels",
    find=_find,
    shorten=_shorten,
    order=54,
    moot="attention is fused already, the GPU has no tensor cores, or no softmax stands between "
    "two matrix products",
    assumes="A fused kernel can take the attention's mask and head width.",
)
