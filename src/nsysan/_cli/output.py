"""Print a result in the format asked for: the result to stdout, its warnings to stderr."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from nsysan._model.events import Notice
    from nsysan._results.base import Tabular

Form: TypeAlias = Literal["terminal", "json", "csv", "markdown"]


def emit(
    result: "Tabular",
    form: Form,
    terminal: Callable[[], None],
    markdown: Callable[[], str] | None = None,
    then: str | None = None,
) -> None:
    """`then` is the command to suggest next."""
    from nsysan._render.console import printable, stdout
    from nsysan._render.data import write_csv, write_json

    if form == "json":
        write_json(result)
    elif form == "markdown" and markdown:
        print(markdown())
    elif form == "csv":
        write_csv(result)
        warn(getattr(result, "warnings", ()))
    else:
        terminal()
        warn(getattr(result, "warnings", ()))
        if then:
            stdout().print(f"\nNext: {printable(then)}", soft_wrap=True)


def warn(warnings: Iterable["Notice"]) -> None:
    from nsysan._render.console import stderr
    from nsysan._render.terminal.parts import hanging

    for number, warning in enumerate(warnings):
        if not number:
            stderr().print()
        hanging(stderr(), "warning: ", warning.message, "yellow")


def command(name: str, *traces: Path) -> str:
    """A command line that can be pasted."""
    paths = (f"./{path}" if str(path).startswith("-") else str(path) for path in traces)
    return shlex.join(["nsysan", name, *paths])
