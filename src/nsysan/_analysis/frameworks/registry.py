"""Every library that nsysan knows."""

import re
from collections.abc import Collection

from nsysan._analysis.frameworks import lightning, pytorch, transformers
from nsysan._analysis.frameworks.framework import Framework, Trap
from nsysan._model.events import Site

_TOGETHER = "launch_bound", None, "Compile more of the step together"
_EAGER = "Let vLLM use its CUDA graphs", "Leave `enforce_eager` unset."
# The first that matches decides: TensorFlow can run through XLA too.
_ALL = (
    pytorch.FRAMEWORK,
    Framework(
        "tensorflow",
        signs="tensorflow|EigenMetaKernel|^TF_|^tf_",
        traps=(Trap(*_TOGETHER, "Put all of it under one `tf.function(jit_compile=True)`."),),
    ),
    Framework(
        "jax",
        signs=r"^(Xla|Thunk:|PjRt|jax/)|\bxla::|^(loop|input|gemm)_\w*fusion",
        traps=(Trap(*_TOGETHER, "Put all of it under one `jax.jit`."),),
    ),
    lightning.FRAMEWORK,
    transformers.FRAMEWORK,
    Framework("vllm", loop="vllm/", traps=(Trap("launch_bound", None, *_EAGER),)),
)
FRAMEWORKS = {each.id: each for each in _ALL}
PACKAGES = tuple(package for each in _ALL for package in each.packages)


def find_framework(texts: Collection[str]) -> str | None:
    return next((each.id for each in _ALL if _among(each.signs, texts)), None)


def find_trainer(files: Collection[str]) -> str | None:
    return next((each.id for each in _ALL if _among(each.loop, files)), None)


def find_trap(finding: str, in_use: Collection[str], site: Site | None = None) -> Trap | None:
    via, call = (site.via or "", site.call or "") if site else ("", "")
    for each in _ALL:
        for trap in each.traps:
            fits = re.match(trap.file or "", via) and re.search(trap.call, call)
            is_used = each.id in in_use or (trap.file and not trap.in_its_loop)
            if fits and is_used and trap.finding == finding:
                return trap
    return None


def _among(pattern: str | None, texts: Collection[str]) -> bool:
    return pattern is not None and any(map(re.compile(pattern).search, texts))
