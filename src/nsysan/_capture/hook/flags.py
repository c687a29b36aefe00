"""Learn the program's own options, which it may read before it imports torch.

Each is kept as it is spelled on the command line. One that takes its value in the same word, as
Hydra's do, ends in `=`.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Every Python that the job starts runs this.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

switches: set[str] = set()
counts: set[str] = set()
words: dict[str, list[str]] = {}
# Only these are kept of a value or its choices, as any other could be a secret.
_WORDS = "None no default 32 32-true fp32 fp16 bf16 bf16-mixed float32 float16 bfloat16"


def _learn(spelling: str, value: object, turn_on: str = "", choices: Iterable[Any] = ()) -> None:
    if value is False:
        switches.add(spelling + turn_on)
        return
    if type(value) is int:
        counts.add(spelling)
    if known := [each for each in map(str, (*choices, value)) if each in _WORDS.split()]:
        words[spelling] = known


def _argparse(result: Any, parser: Any, args: Any = None, namespace: Any = None) -> None:
    for action in parser._actions if {*(args or ())} <= {*sys.argv[1:]} else ():
        value, bare = getattr(result[0], action.dest, True), action.nargs in (0, "?")
        if value is None and (bare or action.type is int):
            value = False if action.type is not int else 0
        for name in action.option_strings:
            _learn(name, value, "" if bare else "=True", action.choices or ())


def _click(_: object, command: Any, context: Any, args: object) -> None:
    for option in command.params:
        for name in option.opts if option.param_type_name == "option" else ():
            value, choices = context.params.get(option.name), getattr(option.type, "choices", ())
            _learn(name, value, "" if option.is_flag else "=True", choices)


def _tyro(result: Any, *_: object, **__: object) -> None:
    if hasattr(result, "__dataclass_fields__"):
        for name, value in _leaves(result):
            _learn("--" + name.replace("_", "-"), value)


def _hydra(*args: Any, **kwargs: Any) -> None:
    config = kwargs["config"] if "config" in kwargs else args[1]
    for name, value in _leaves(sys.modules["omegaconf"].OmegaConf.to_container(config)):
        if not name.startswith("hydra."):
            _learn(name + "=", value, "true")


def _leaves(settings: Any) -> Iterator[tuple[str, object]]:
    for name, value in (settings if isinstance(settings, dict) else vars(settings)).items():
        if isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
            yield from ((f"{name}.{inner}", each) for inner, each in _leaves(value))
        else:
            yield str(name), value


#: By module: the class, if any; the function; and who reads its call, after or else before it.
PARSERS: dict[str, tuple[str, str, Callable[..., None], bool]] = {
    "argparse": ("ArgumentParser", "parse_known_args", _argparse, True),
    "click.core": ("Command", "parse_args", _click, True),
    "tyro": ("", "cli", _tyro, True),
    "hydra.core.utils": ("", "run_job", _hydra, False),
}


def patch(module: Any) -> None:
    from contextlib import suppress
    from functools import wraps

    owner, name, read, after = PARSERS[module.__name__]
    holder = getattr(module, owner, module)
    original = getattr(holder, name)

    @wraps(original)
    def parse(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs) if after else None
        with suppress(Exception):  # The program's settings may refuse anything.
            read(*[result] * after, *args, **kwargs)
        return result if after else original(*args, **kwargs)

    setattr(holder, name, parse)
