"""The two terminal streams, on which text is never markup."""

import re
import sys

from rich.console import Console

WIDTH = 100
# C0 and C1 controls, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def stdout() -> Console:
    return _console(stderr=False)


def stderr() -> Console:
    return _console(stderr=True)


def say(message: str, style: str = "") -> None:
    """Progress, a warning or an error. Unwrapped, so that paths and commands can be copied."""
    for line in message.split("\n"):
        stderr().print(printable(line), style=style, soft_wrap=True)


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    console.width = min(console.width, WIDTH) if on_terminal else WIDTH
    return console
