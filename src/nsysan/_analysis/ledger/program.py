"""What a program is, going by the names in its trace."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nsysan._model.events import Events, Role

# The first that matches: TensorFlow can run through XLA too.
_FRAMEWORKS = {
    "pytorch": re.compile(r"at::native|at_cuda_detail|^aten::|^ProfilerStep#|^pt_|^torch/|^_ZN2at"),
    "tensorflow": re.compile(r"tensorflow|EigenMetaKernel|^TF_|^tf_"),
    "jax": re.compile(r"^(Xla|Thunk:|PjRt|jax/)|\bxla::|^(loop|input|gemm)_\w*fusion"),
}
_TRAINERS = {
    "lightning": re.compile(r"(pytorch_)?lightning/"),
    "transformers": re.compile(r"transformers/trainer"),
    "vllm": re.compile(r"vllm/"),
}
_TRAINING = re.compile(r"backward|wgrad|_bwd|\bbwd|Optimizer\.|adam|sgd|transpose\(jvp", re.I)
_NAME_PART = 300  # what tells comes early


@dataclass(frozen=True)
class ProgramKind:
    framework: str | None  # None: plain CUDA, or it cannot be told
    trainer: str | None  # a library that runs the loop
    training: bool

    @property
    def is_pytorch(self) -> bool:
        return self.framework == "pytorch"


def find_program(events: Events) -> ProgramKind:
    files = {frame.file for frame in events.frames} | {site.via or "" for site in events.sites}
    used = np.zeros(len(events.strings), bool)
    used[events.ops.name] = used[events.ranges.name[:100_000]] = True
    texts = {events.strings[name][:_NAME_PART] for name in np.flatnonzero(used)[:5000].tolist()}
    texts |= files | {thread.name or "" for thread in events.threads}

    def first(patterns: Mapping[str, re.Pattern[str]], among: set[str]) -> str | None:
        return next((id_ for id_, p in patterns.items() if any(map(p.search, among))), None)

    roles = events.ranges.role
    return ProgramKind(
        framework="pytorch" if (roles >= Role.STEP).any() else first(_FRAMEWORKS, texts),
        trainer=first(_TRAINERS, files),
        training=any(thread.autograd for thread in events.threads)
        or bool(np.isin(roles, (Role.BACKWARD, Role.OPTIMIZER)).any())
        or any(map(_TRAINING.search, texts - files)),
    )
