"""The ways to make a fix, as plain data. Advice prints one, and tune carries it out."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import NamedTuple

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


class Keywords(NamedTuple):
    target: Callee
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
    """A `with` around the calls of the model, whose results are then cast to float32."""

    context: str


class Wrap(NamedTuple):
    """A helper of nsysan.torch around what the loop iterates over."""

    name: str


class Remove(NamedTuple):
    """A call, from those of the lines that hold nothing else."""

    name: str
    lines: Callable[[Facts], list[Line]]


Edit = Keywords | Insert | Enclose | Wrap | Remove


def example(edit: Edit, count: object = None, facts: Facts | None = None) -> str:
    match edit:
        case Keywords():
            own = {each.kind for each in facts.optimizers if each.can_fuse} if facts else set()
            kind = next((each for each in ("Adam", "SGD") if {each} == own), "AdamW")
            return edit.target.value.format(spelled(with_count(edit.values, count)), kind=kind)
        case Insert(advised=True):
            return edit.code.format(model="model")
        case Enclose():
            forward = (
                "    out = model(inputs)\nloss = loss_fn(out.float(), targets)\nloss.backward()"
            )
            return f"with {edit.context.format(device='cuda')}:\n{forward}"
        case Wrap():
            loop = f"for batch in {edit.name}(loader, device):\n    ..."
            return f"from nsysan.torch import {edit.name}\n{loop}"
    return ""


class Flag(NamedTuple):
    """The program's own option, under any of these names."""

    names: tuple[str, ...]
    only: tuple[str, ...] = ()

    def arguments(self, facts: Facts | None, count: int | None) -> list[str]:
        own = [] if facts is None else facts.counts if count else facts.switches
        found = [each for name in self.names for each in own if each.replace("_", "-") == name]
        return found and [found[0], *[str(count)] * bool(count)]


class Option(NamedTuple):
    """Arguments for the library that runs the loop, which is the first of `only`."""

    only: tuple[str, ...]
    values: Mapping[str, object]

    @property
    def call(self) -> tuple[str, str]:
        options = FRAMEWORKS[self.only[0]].options
        assert options
        return options


class Edits(NamedTuple):
    text: str
    edits: tuple[Edit, ...]
    only: tuple[str, ...] = ("pytorch",)


class Words(NamedTuple):
    """Advice that tune cannot follow."""

    text: str
    code: str | None = None
    only: tuple[str, ...] = ()


#: Each fits only a program that has all the traits in its `only`.
Route = Flag | Option | Edits | Words
