"""The ways to make a fix, as plain data. Advice prints one, and tune carries it out."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Literal, NamedTuple, TypeGuard

from nsysan._analysis.frameworks.registry import FRAMEWORKS
from nsysan._capture.hook.facts import Facts, Line, ModelFacts

#: Stands for the value of a fix that is counted.
COUNT = "N"


def with_count(values: Mapping[str, object], count: object) -> dict[str, object]:
    return {name: count if value is COUNT else value for name, value in values.items()}


def spelled(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in values.items())


def literal(value: object) -> str:
    return repr(value).replace("'", '"')


class Callee(Enum):
    """A call that the run has seen, with an example of it."""

    LOADER = "loader = DataLoader(dataset, {}, **other_options)"
    UPLOAD = "tensor = tensor.to(device, {})  # each tensor of the batch"
    OPTIMIZER = "optimizer = torch.optim.{kind}(model.parameters(), {}, **other_options)"
    COMPILE = "model = torch.compile(model, {})"


class Named(NamedTuple):
    """Each call in the user's files whose name, as it was imported, matches."""

    pattern: str
    word: str  # that a file with such a call holds
    #: Whether the run shows that a call of this name takes the edit.
    seen: Callable[[Facts, str], bool] = lambda *_: True

    @property
    def value(self) -> str:
        return f"{self.word}(..., {{}})"


class Keywords(NamedTuple):
    target: Callee | Named
    values: Mapping[str, object]
    #: Set only where the call has them.
    if_given: Mapping[str, object] = {}
    #: A call with one of these is left alone.
    unless_given: tuple[str, ...] = ()


class Insert(NamedTuple):
    """A line before the optimizer is made. With `{model}`, one for each model."""

    code: str
    where: Callable[[ModelFacts], bool] | None = None
    advised: bool = True


class Enclose(NamedTuple):
    """A `with` around the calls of the model, whose results may then be cast to float32."""

    context: str
    casts: bool = True


class Wrap(NamedTuple):
    """A helper of nsysan.torch around what the loop iterates over, or around its data set."""

    name: str
    of: Literal["loader", "dataset"] = "loader"
    #: Whether a part of the batch that the loop neither uploads nor names may go to the GPU too.
    takes_unused: bool = False


class Through(NamedTuple):
    """A helper of nsysan.torch in place of the model, where a step calls this method of it."""

    name: str
    method: str
    unless_given: tuple[str, ...] = ()


class Remove(NamedTuple):
    """A call that stands alone: on the lines that the run saw, or else on any."""

    name: str
    lines: Callable[[Facts], list[Line]] | None = None


class Reshape(Enum):
    """An edit that moves statements. Each has a file in `_tune/reshaping`."""

    STEP = "the step as a function under `GraphedStep`"
    ATTENTION = "`scaled_dot_product_attention`"
    SUMS = "sums and lists of `.item()` kept on the GPU"
    NO_SYNC = "`no_sync()` around each micro-batch but the last"


Edit = Keywords | Insert | Enclose | Wrap | Through | Remove | Reshape


def is_of_loader(edit: Edit) -> TypeGuard[Keywords]:
    return isinstance(edit, Keywords) and edit.target is Callee.LOADER


def example(edit: Edit, count: object = None, facts: Facts | None = None) -> str:
    match edit:
        case Keywords():
            own = {each.kind for each in facts.optimizers if each.can_fuse} if facts else set()
            kind = next((each for each in ("Adam", "SGD") if {each} == own), "AdamW")
            return edit.target.value.format(spelled(with_count(edit.values, count)), kind=kind)
        case Insert(advised=True):
            return edit.code.format(model="model")
        case Enclose(casts=False):
            return f"with {edit.context}:\n    outputs = model(inputs)"
        case Enclose():
            forward = (
                "    out = model(inputs)\nloss = loss_fn(out.float(), targets)\nloss.backward()"
            )
            return f"with {edit.context.format(device='cuda')}:\n{forward}"
        case Wrap(of="loader"):
            loop = f"for batch in {edit.name}(loader, device):\n    ..."
            return f"from nsysan.torch import {edit.name}\n{loop}"
        case Through():
            call = f"outputs = {edit.name}(model).{edit.method}(**inputs)"
            return f"from nsysan.torch import {edit.name}\n{call}"
    return ""


class Flag(NamedTuple):
    """The program's own option, under any of these names."""

    names: tuple[str, ...]
    only: tuple[str, ...] = ()
    #: If it takes a word: the one to give, by the first of these among its choices or its value.
    words: Mapping[str, str] = {}
    #: To give with it, where the program has them.
    also: tuple["Flag", ...] = ()

    def arguments(self, facts: Facts | None, count: int | None) -> list[str]:
        if facts is None:
            return []
        own = facts.words if self.words else facts.counts if count else facts.switches
        for option in (each for name in self.names for each in own if _bare(each) == name[2:]):
            known = (word for key, word in self.words.items() if key in facts.words[option])
            value = next(known, None) if self.words else str(count or "")
            if value is not None:
                given = [option + value] if option.endswith("=") or not value else [option, value]
                return given + [word for each in self.also for word in each.arguments(facts, None)]
        return []


def _bare(option: str) -> str:
    return option.partition("=")[0].rpartition(".")[2].lstrip("-").replace("_", "-")


class Option(NamedTuple):
    """Arguments for the library that runs the loop, which is the first of `only`."""

    only: tuple[str, ...]
    values: Mapping[str, object]
    only_if_given: bool = False

    @property
    def call(self) -> tuple[str, str]:
        options = FRAMEWORKS[self.only[0]].options
        assert options
        return options


class Edits(NamedTuple):
    text: str
    edits: tuple[Edit, ...]
    only: tuple[str, ...] = ("pytorch",)
    #: False where other words say it better to whoever makes it by hand.
    advised: bool = True


class Words(NamedTuple):
    """Advice that tune cannot follow."""

    text: str
    code: str | None = None
    only: tuple[str, ...] = ()


#: Each fits only a program that has all the traits in its `only`.
Route = Flag | Option | Edits | Words
