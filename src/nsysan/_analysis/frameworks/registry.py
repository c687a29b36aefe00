"""Every library that nsysan knows."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Framework:
    id: str
    #: These are never the user's own code, even if installed from a checkout.
    packages: tuple[str, ...] = ()
    #: Matches a kernel, range, thread or file of a job that computes with it.
    signs: str | None = None
    #: Matches its files that run the loop, if it does.
    loop: str | None = None
    #: The call that takes its options: in words, and to match a name as it was imported.
    options: tuple[str, str] | None = None
    #: Its own way to launch less, in place of a CUDA graph of the step: a title and its detail.
    fewer_launches: tuple[str, str] | None = None


_TOGETHER = "Compile more of the step together"
# The first that matches decides: TensorFlow can run through XLA too.
_ALL = (
    Framework(
        "pytorch",
        packages=("torch", "torchdata", "torchmetrics", "accelerate"),
        signs=r"at::native|at_cuda_detail|^aten::|^ProfilerStep#|^pt_|^torch/|^_ZN2at",
    ),
    Framework(
        "tensorflow",
        signs="tensorflow|EigenMetaKernel|^TF_|^tf_",
        fewer_launches=(_TOGETHER, "Put all of it under one `tf.function(jit_compile=True)`."),
    ),
    Framework(
        "jax",
        signs=r"^(Xla|Thunk:|PjRt|jax/)|\bxla::|^(loop|input|gemm)_\w*fusion",
        fewer_launches=(_TOGETHER, "Put all of it under one `jax.jit`."),
    ),
    Framework(
        "lightning",
        packages=("lightning", "pytorch_lightning", "lightning_fabric"),
        loop="(^|/)(pytorch_lightning/|lightning/(?!fabric/))",
        options=("the Trainer", r"(pytorch_)?lightning\.(.*\.)?Trainer"),
    ),
    Framework(
        "transformers",
        packages=("transformers",),
        loop="transformers/trainer",
        options=("TrainingArguments", r"transformers\..*TrainingArguments|trl\..*Config"),
    ),
    Framework(
        "vllm",
        loop="vllm/",
        fewer_launches=("Let vLLM use its CUDA graphs", "Leave `enforce_eager` unset."),
    ),
)
FRAMEWORKS = {each.id: each for each in _ALL}
PACKAGES = tuple(package for each in _ALL for package in each.packages)


def find_framework(texts: Collection[str]) -> str | None:
    return next((each.id for each in _ALL if _among(each.signs, texts)), None)


def find_trainer(files: Collection[str]) -> str | None:
    return next((each.id for each in _ALL if _among(each.loop, files)), None)


def _among(pattern: str | None, texts: Collection[str]) -> bool:
    return pattern is not None and any(map(re.compile(pattern).search, texts))
