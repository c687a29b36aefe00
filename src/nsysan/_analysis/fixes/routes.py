"""The ways to make a fix, as plain data. Advice prints one, and tune carries it out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum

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
    UPLOAD = "batch = batch.to(device, {})"
    OPTIMIZER = "optimizer = torch.optim.AdamW(model.parameters(), {}, **other_options)"
    COMPILE = "model = torch.compile(model, {})"


@dataclass(frozen=True)
class Keywords:
    target: Callee
    values: Mapping[str, object]
    #: Set only where the call has them.
    if_given: Mapping[str, object] = field(default_factory=dict)
    #: A call with one of these is left alone.
    unless_given: tuple[str, ...] = ()

    def example(self, count: object = None) -> str:
        return self.target.value.format(spelled(with_count(self.values, count)))


@dataclass(frozen=True)
class Insert:
    """A line before the optimizer is made. With `{model}`, one for each model."""

    code: str
    where: Callable[[ModelFacts], bool] | None = None
    advised: bool = True

    def example(self, count: object = None) -> str:
        return self.code.format(model="model") * self.advised


@dataclass(frozen=True)
class Enclose:
    """A `with` around the forward pass and the loss."""

    context: str

    def example(self, count: object = None) -> str:
        context = self.context.format(device="cuda")
        return f"with {context}:\n    loss = loss_fn(model(inputs), targets)\nloss.backward()"


@dataclass(frozen=True)
class Wrap:
    """A helper of nsysan.torch around what the loop iterates over."""

    name: str

    def example(self, count: object = None) -> str:
        loop = f"for batch in {self.name}(loader, device):\n    ..."
        return f"from nsysan.torch import {self.name}\n{loop}"


@dataclass(frozen=True)
class Remove:
    """A call, from those of the lines that hold nothing else."""

    name: str
    lines: Callable[[Facts], list[Line]]

    def example(self, count: object = None) -> str:
        return ""


Edit = Keywords | Insert | Enclose | Wrap | Remove


@dataclass(frozen=True)
class Flag:
    """The program's own option, under any of these names."""

    names: tuple[str, ...]
    only: tuple[str, ...] = ()

    def arguments(self, facts: Facts | None, count: int | None) -> list[str]:
        own = [] if facts is None else facts.counts if count else facts.switches
        found = [each for name in self.names for each in own if each.replace("_", "-") == name]
        return found and [found[0], *[str(count)] * bool(count)]


@dataclass(frozen=True)
class Option:
    """Arguments for the library that runs the loop, which is the first of `only`."""

    only: tuple[str, ...]
    values: Mapping[str, object]

    @property
    def call(self) -> tuple[str, str]:
        options = FRAMEWORKS[self.only[0]].options
        assert options
        return options


@dataclass(frozen=True)
class Edits:
    text: str
    edits: tuple[Edit, ...]
    only: tuple[str, ...] = ("pytorch",)


@dataclass(frozen=True)
class Words:
    """Advice that tune cannot follow."""

    text: str
    code: str | None = None
    only: tuple[str, ...] = ()


#: Each fits only a program that has all the traits in its `only`.
Route = Flag | Option | Edits | Words
