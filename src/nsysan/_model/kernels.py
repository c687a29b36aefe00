"""What kernels do, in which precision, and the kinds under which results list them."""

from enum import IntEnum
from typing import NamedTuple


class Work(IntEnum):
    """What a kernel does, as finely as the settings that speed it up tell kernels apart."""

    OTHER = 0
    GRAPH = 1
    COMMUNICATION = 2
    MATMUL = 3
    MATMUL_AID = 4  # matrix-vector products and epilogues, which memory limits
    CONVOLUTION = 5
    DEPTHWISE = 6
    FUSED_ATTENTION = 7
    ATTENTION_MATMUL = 8  # this and the next: attention that is written out
    ATTENTION_SCORES = 9
    BATCH_NORM_CUDNN = 10  # this and the next: channels first
    BATCH_NORM_ATEN = 11
    BATCH_NORM_NHWC = 12
    LAYER_NORM = 13
    GROUP_NORM = 14
    FUSED_NORM = 15
    ELEMENTWISE = 16
    FUSED_ELEMENTWISE = 17
    REDUCTION = 18
    SOFTMAX = 19
    POOLING = 20
    INDEXING = 21
    CAST = 22
    COPY = 23
    LAYOUT = 24  # between channels first and last
    FOREACH = 25
    UNFUSED_ADAM = 26
    FUSED_OPTIMIZER = 27
    GRADIENT_CHECK = 28  # GradScaler's
    GRADIENT_NORM = 29
    COMPILED = 30  # by torch.compile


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


class Kind(NamedTuple):
    id: str
    words: str
    works: tuple[Work, ...]


_W = Work
KINDS = (
    Kind("matmul", "matrix products", (_W.MATMUL, _W.MATMUL_AID)),
    Kind("convolution", "convolutions", (_W.CONVOLUTION, _W.DEPTHWISE)),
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
            _W.FUSED_NORM,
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
