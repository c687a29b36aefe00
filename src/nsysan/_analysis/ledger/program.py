"""What a program is, going by the hook's facts and the names in its trace."""

import re
from dataclasses import dataclass, field
from functools import cache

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
_BACKWARD = re.compile("^backward$")
_COMPILED = re.compile(r"triton_(poi|red|per|tem)_|Torch-Compiled Region")
_GENERATING = re.compile(
    r"transformers/generation/|^(\w+\.)?generate(\(\)|_tokens?|_text)?[ _#\d]*$"
    r"|^(decode|decoding|token)([ _]step)?[ _#]*\d+$|^prefill",
    re.I,
)
# Each token is looked up, attends to a cache that it is joined to, and chooses the next.
_DECODING = (
    re.compile("CatArrayBatchedCopy"),
    re.compile("flash|fmha|sdpa|softmax", re.I),
    re.compile("indexSelect|vectorized_gather"),
    re.compile("ArgMax|[mM]ultinomial"),
)
_NAME_PART = 300  # what tells comes early


@dataclass(frozen=True)
class ProgramKind:
    framework: str | None  # None: plain CUDA, or it cannot be told
    trainer: str | None  # a library that runs the loop
    training: bool
    facts: Facts | None = field(default=None, compare=False)
    has_bfloat16: bool = True
    compiled: bool = False
    generates: bool = False  # token by token, with a cache that grows

    @property
    def traits(self) -> set[str]:
        """What a route may ask for."""
        loop, work = self.trainer or "own_loop", "training" if self.training else "inference"
        mode = "compiled" if self.compiled or (self.facts and self.facts.compiled) else "eager"
        half = "bfloat16" if self.has_bfloat16 else "float16"
        more = ["generation"] * self.generates + (self.facts.settings if self.facts else [])
        return {self.framework or "", loop, work, mode, half, *more}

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
    training = (
        any(thread.autograd for thread in events.threads)
        or bool(np.isin(roles, (Role.BACKWARD, Role.OPTIMIZER)).any())
        or any(map(_TRAINING.search, texts - files))
    )
    named = texts | {frame.function for frame in events.frames}
    return ProgramKind(
        framework="pytorch" if (roles >= Role.STEP).any() else find_framework(texts),
        trainer=find_trainer({*files, *(facts.via if facts else ())}),
        training=training,
        facts=facts,
        compiled=any(map(_COMPILED.match, texts)),
        generates=_time_in(events, _GENERATING) > _time_in(events, _BACKWARD)
        if training
        else any(map(_GENERATING.search, named)) or _decodes(events, texts),
    )


def _time_in(events: Events, place: re.Pattern[str]) -> int:
    """Reinforcement learning mostly generates; other training may now and then."""
    inside, fits = [False] * (len(events.frames) + 1), cache(place.search)  # the last serves NONE
    for at, frame in enumerate(events.frames):
        inside[at] = inside[frame.caller] or bool(fits(frame.function) or fits(frame.file))
    samples = events.samples[np.array(inside)[events.samples.frame]]
    return int((samples.end - samples.start).sum())


def _decodes(events: Events, texts: set[str]) -> bool:
    if not all(any(map(kernel.search, texts)) for kernel in _DECODING):
        return False
    name = events.ops.name[-100_000:]
    joins, attends = (np.count_nonzero(events.names_where(k.search)[name]) for k in _DECODING[:2])
    return bool(joins >= attends)


def _facts(mark: str | None) -> Facts | None:
    try:
        return msgspec.json.decode(mark or "", type=Facts)
    except (msgspec.DecodeError, RecursionError):
        return None
