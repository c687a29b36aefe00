"""What kernels do, in which precision, and the kinds under which results list them."""

from enum import IntEnum, auto
from typing import NamedTuple


class Work(IntEnum):
    """What a kernel does, as finely as the settings that speed it up tell kernels apart."""

    OTHER = 0
    GRAPH = auto()
    COMMUNICATION = auto()
    MATMUL = auto()
    MATMUL_AID = auto()  # matrix-vector products and epilogues, which memory limits
    CONVOLUTION = auto()
    DEPTHWISE = auto()  # channels first
    DEPTHWISE_NHWC = auto()
    FUSED_ATTENTION = auto()
    ATTENTION_MATMUL = auto()  # this and the next: attention that is written out
    ATTENTION_SCORES = auto()
    BATCH_NORM_CUDNN = auto()  # this and the next: channels first
    BATCH_NORM_ATEN = auto()
    BATCH_NORM_NHWC = auto()
    LAYER_NORM = auto()
    GROUP_NORM = auto()
    OTHER_NORM = auto()
    ELEMENTWISE = auto()
    FUSED_ELEMENTWISE = auto()
    REDUCTION = auto()
    SOFTMAX = auto()
    POOLING = auto()
    INDEXING = auto()
    CAST = auto()
    COPY = auto()
    LAYOUT = auto()  # between channels first and last
    FOREACH = auto()
    UNFUSED_ADAM = auto()
    FUSED_OPTIMIZER = auto()
    GRADIENT_CHECK = auto()  # GradScaler's
    GRADIENT_NORM = auto()
    COMPILED = auto()  # by torch.compile


class Precision(IntEnum):
    UNKNOWN = 0
    FLOAT64 = 1
    FLOAT32 = 2
    TF32 = 3
    FLOAT16 = 4
    BFLOAT16 = 5
    BITS16 = 6  # either of those two
    FLOAT8 = 7
    FLOAT4 = 8
    INT8 = 9

    @property
    def id(self) -> str | None:
        return {Precision.UNKNOWN: None, Precision.BITS16: "16-bit"}.get(self, self.name.lower())


class Clue(IntEnum):
    """What a kernel gives away about its neighbours."""

    NONE = 0
    SOFTMAX = 1
    SOFTMAX_BACKWARD = 2
    LERP = 3  # this and the next open and close Adam's update
    ADDCDIV = 4
    EXP = 5  # of a softmax that is written out, or of anything else


class Kind(NamedTuple):
    id: str
    words: str
    works: tuple[Work, ...]


_W = Work
KINDS = (
    Kind("matmul", "matrix products", (_W.MATMUL, _W.MATMUL_AID)),
    Kind("convolution", "convolutions", (_W.CONVOLUTION, _W.DEPTHWISE, _W.DEPTHWISE_NHWC)),
    Kind("attention", "attention", (_W.FUSED_ATTENTION, _W.ATTENTION_MATMUL, _W.ATTENTION_SCORES)),
    Kind(
        "normalization",
        "normalisation",
        (
            _W.BATCH_NORM_CUDNN,
            _W.BATCH_NORM_ATEN,
            _W.BATCH_NORM_NHWC,
            _W.LAYER_NORM,
            _W.GROUP_NORM,
            _W.OTHER_NORM,
        ),
    ),
    Kind("elementwise", "element-wise", (_W.ELEMENTWISE, _W.FUSED_ELEMENTWISE)),
    Kind("reduction", "reductions and pooling", (_W.REDUCTION, _W.SOFTMAX, _W.POOLING)),
    Kind("indexing", "indexing and sorting", (_W.INDEXING,)),
    Kind("conversion", "casts and layout conversions", (_W.CAST, _W.COPY, _W.LAYOUT)),
    Kind(
        "optimizer",
        "optimizer",
        (_W.FOREACH, _W.UNFUSED_ADAM, _W.FUSED_OPTIMIZER, _W.GRADIENT_CHECK, _W.GRADIENT_NORM),
    ),
    Kind("compiled", "fused by torch.compile", (_W.COMPILED,)),
    Kind("graph", "inside CUDA graphs", (_W.GRAPH,)),
    Kind("communication", "communication", (_W.COMMUNICATION,)),
    Kind("other", "other", (_W.OTHER,)),
)
KIND_OF = {work: kind for kind in KINDS for work in kind.works}
KIND_WORDS = {kind.id: kind.words for kind in KINDS}
PRODUCTS = (Work.MATMUL, Work.CONVOLUTION, Work.FUSED_ATTENTION, Work.ATTENTION_MATMUL)
