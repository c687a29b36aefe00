"""A network that computes in 32 bits throughout."""

from nsysan._analysis.fixes.fix import OLD_GPU, Obstacle
from nsysan._analysis.fixes.kernel_fix import KernelFix
from nsysan._analysis.fixes.mix import NARROW, WIDE, Factor, Mix
from nsysan._analysis.fixes.routes import Edits, Enclose, Flag, Keywords, Named, Option, Words
from nsysan._analysis.fixes.tf32 import move_to_tensor_cores
from nsysan._base.arrays import Array
from nsysan._model.kernels import Precision, Work

_PRODUCTS = (Work.MATMUL, Work.ATTENTION_MATMUL, Work.CONVOLUTION)
_DEPTHWISE = (Work.DEPTHWISE, Work.DEPTHWISE_NHWC)
_IN_USE = 0.02  # of the products' time
_CASTS = Factor(2.0, 1.5, 1.0)  # launches that each product gains
# From TF32 or float32, with the casts that autocast adds.
_FACTORS = {
    Work.MATMUL: Factor(0.62, 0.48, 0.38),
    Work.ATTENTION_MATMUL: Factor(0.7, 0.6, 0.5),
    Work.CONVOLUTION: Factor(0.72, 0.55, 0.45),
    Work.DEPTHWISE: Factor(1.1, 0.85, 0.6),
    Work.DEPTHWISE_NHWC: Factor(0.9, 0.5, 0.15),
    Work.FUSED_ATTENTION: Factor(0.35, 0.2, 0.12),
    Work.ATTENTION_SCORES: Factor(1.65, 1.35, 0.9),  # softmax stays float32, between two casts
    Work.BATCH_NORM_CUDNN: Factor(1.8, 1.4, 0.85),  # bfloat16 falls back on ATen's slower kernels
    Work.BATCH_NORM_NHWC: Factor(1.25, 1.05, 0.7),
    Work.LAYOUT: Factor(0.95, 0.85, 0.6),
    Work.COPY: Factor(1.0, 0.85, 0.6),
}
_PLAIN_CONVOLUTION = Factor(1.0, 0.65, 0.45)  # on top of that, from no tensor cores at all
_STREAMS = (Work.ELEMENTWISE, Work.FUSED_ELEMENTWISE, Work.REDUCTION, Work.COMPILED)
_HALVED = Factor(0.7, 0.55, 0.48)
_PARTLY_HALVED = Factor(1.15, 0.9, 0.65)  # autocast keeps layer norm and what follows it in float32


def _find(mix: Mix) -> dict[str, Array]:
    products, wide = mix.of(*_PRODUCTS), mix.held_in(*WIDE)
    in_use = mix.time(products & mix.held_in(*NARROW)) > _IN_USE * mix.time(products)
    if in_use or not mix.tensor_cores or not (products & wide).any():
        return {}
    return {
        "matrix products in 32 bits": mix.of(Work.MATMUL, Work.ATTENTION_MATMUL) & wide,
        "convolutions in 32 bits": mix.of(Work.CONVOLUTION, *_DEPTHWISE) & wide,
        "fused attention in 32 bits": mix.of(Work.FUSED_ATTENTION) & wide,
        "element-wise kernels and reductions in float32": mix.of(*_STREAMS) & wide,
    }


def _shorten(mix: Mix) -> None:
    assert mix.tensor_cores
    move_to_tensor_cores(mix, mix.tensor_cores)
    mix.speed_up(mix.of(Work.CONVOLUTION) & mix.held_in(Precision.FLOAT32), _PLAIN_CONVOLUTION)
    wide = mix.held_in(*WIDE, Precision.UNKNOWN)
    for work, factor in _FACTORS.items():
        mix.speed_up(mix.of(work) & wide, factor)
    partly = mix.of(Work.LAYER_NORM, Work.GROUP_NORM, Work.ATTENTION_MATMUL, Work.FUSED_ATTENTION)
    mix.speed_up(mix.of(*_STREAMS) & wide, _PARTLY_HALVED if partly.any() else _HALVED)
    mix.launches[mix.of(*_PRODUCTS) & wide] += _CASTS[mix.scenario]
    mix.precision[mix.of(*_FACTORS) & wide] = Precision.BITS16


_TYPES = "bfloat16", "float16"
_TRAIN = "Run the forward pass in {}. The weights stay float32."
_INFER = 'with torch.autocast("cuda", dtype=torch.{}):\n    outputs = model(inputs)'
_ELSEWHERE = "Give matrix products and convolutions {} inputs; keep sums in float32."
_SCALED = """\
scaler = torch.amp.GradScaler("cuda")  # once, before the loop
with torch.autocast("cuda", dtype=torch.float16):
    loss = loss_fn(model(inputs), targets)
scaler.scale(loss).backward()
scaler.unscale_(optimizer)  # before any clipping of the gradients
scaler.step(optimizer)
scaler.update()"""
_AUTOCAST = Enclose('torch.autocast("{device}", dtype=torch.bfloat16)')
_ACCELERATOR = Keywords(
    Named(r"accelerate\..*Accelerator", "Accelerator"), {"mixed_precision": "bf16"}
)
# A program names it in the style of its other types.
_BF16 = {
    **{word: word for word in ("bf16-mixed", "bf16", "bfloat16")},
    **dict.fromkeys(("float32", "float16"), "bfloat16"),
    **dict.fromkeys(("fp32", "fp16", "no"), "bf16"),
    **dict.fromkeys(("32", "32-true"), "bf16-mixed"),
}
FIX: KernelFix = KernelFix(
    id="mixed_precision",
    title="Use mixed precision",
    label="bfloat16 autocast",
    numerics="Activations keep 2 to 3 significant digits. Check that the loss or the accuracy "
    "holds.",
    routes=(
        Flag(("--bf16",), only=("bfloat16",)),
        Flag(("--amp", "--use-amp"), ("bfloat16",), also=(Flag(("--amp-dtype",), words=_BF16),)),
        Flag(("--amp", "--use-amp"), ("float16",)),
        Flag(("--mixed-precision", "--precision", "--dtype"), ("bfloat16",), _BF16),
        Option(("transformers", "bfloat16"), {"bf16": True}),
        Option(("transformers", "float16"), {"fp16": True}),
        Option(("lightning", "bfloat16"), {"precision": "bf16-mixed"}),
        Option(("lightning", "float16"), {"precision": "16-mixed"}),
        Edits(
            "Leave it to accelerate.", (_ACCELERATOR,), only=("accelerate", "own_loop", "bfloat16")
        ),
        Edits(_TRAIN.format("bfloat16"), (_AUTOCAST,), ("pytorch", "training", "bfloat16")),
        Edits("", (_AUTOCAST,), ("pytorch", "bfloat16"), advised=False),
        Words(
            _TRAIN.format("float16") + " This GPU has no bfloat16, so the loss must be scaled.",
            _SCALED,
            only=("pytorch", "training"),
        ),
        *(Words(f"Run the model in {t}.", _INFER.format(t), ("pytorch", t)) for t in _TYPES),
        *(Words(_ELSEWHERE.format(t), only=(t,)) for t in _TYPES),
    ),
    obstacles=(
        Obstacle(lambda facts: facts.is_half, "The model runs in half precision already."),
        OLD_GPU,
    ),
    relieves="kernels",
    may_lose=True,  # Its casts outweigh the gain on small products.
    fails_with="(?i)autocast|bfloat16",
    partners=("channels_last",),
    changes_graphs=True,
    subject="32-bit kernels that could run in 16 bits",
    find=_find,
    shorten=_shorten,
    order=53,
    moot="16-bit products are in use, the GPU has no tensor cores, or no product runs in 32 bits",
    assumes="Autocast adds casts, and keeps softmax and layer norm in float32.",
)
