"""What a program is, going by the hook's facts and the names in its trace."""

import re
from dataclasses import dataclass, field

import msgspec
import numpy as np

from nsysan._analysis.frameworks.registry import find_framework, find_trainer
from nsysan._capture.hook.facts import Facts
from nsysan._model.events import Events, Role

_TRAINING = re.compile(
    r"backward|wgrad|_bwd|\bbwd|Optimizer\.|(?<![a-z])(adam|sgd)"
    r"|(?-i:Adam|Sgd|SGD)|transpose\(jvp",
    re.I,
)
_NAME_PART = 300  # what tells comes early


@dataclass(frozen=True)
class ProgramKind:
    framework: str | None  # None: plain CUDA, or it cannot be told
    trainer: str | None  # a library that runs the loop
    training: bool
    facts: Facts | None = field(default=None, compare=False)
    has_bfloat16: bool = True

    @property
    def traits(self) -> set[str]:
        """What a route may ask for."""
        loop, work = self.trainer or "own_loop", "training" if self.training else "inference"
        mode = "compiled" if self.facts and self.facts.compiled else "eager"
        half = "bfloat16" if self.has_bfloat16 else "float16"
        return {self.framework or "", loop, work, mode, half}

    @property
    def is_pytorch(self) -> bool:
        return self.framework == "pytorch"


def find_program(events: Events) -> ProgramKind:
    files = {frame.file for frame in events.frames} | {site.via or "" for site in events.sites}
    used = np.zeros(len(events.strings), bool)
    used[events.ops.name] = used[events.ranges.name[:100_000]] = True
    texts = {events.strings[name][:_NAME_PART] for name in np.flatnonzero(used)[:5000].tolist()}
    texts |= files | {thread.name or "" for thread in events.threads}
    roles, facts = events.ranges.role, _facts(events.capture.facts)
    return ProgramKind(
        framework="pytorch" if (roles >= Role.STEP).any() else find_framework(texts),
        trainer=find_trainer({*files, *(facts.via if facts else ())}),
        training=any(thread.autograd for thread in events.threads)
        or bool(np.isin(roles, (Role.BACKWARD, Role.OPTIMIZER)).any())
        or any(map(_TRAINING.search, texts - files)),
        facts=facts,
    )


def _facts(mark: str | None) -> Facts | None:
    try:
        return msgspec.json.decode(mark or "", type=Facts)
    except (msgspec.DecodeError, RecursionError):
        return None
