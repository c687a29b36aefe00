"""What the user chose to look at, checked before any file is read."""

import re
from dataclasses import dataclass

from nsysan._base.errors import NsysanError
from nsysan._base.units import parse_time

_FAR = 2**60


@dataclass(frozen=True)
class Options:
    gpu: int | None = None
    window: str | None = None
    step_name: str | None = None
    input_name: str | None = None
    nsys: str | None = None  # the program that converts a report
    cache: bool = True
    comm_name: str | None = None
    shared: bool = False  # the result is meant for others, so the trace's texts are redacted

    def __post_init__(self) -> None:
        _ = self.span, self.step_pattern, self.input_pattern, self.comm_pattern

    @property
    def step_pattern(self) -> re.Pattern[str] | None:
        return _compile("--step-name", self.step_name)

    @property
    def input_pattern(self) -> re.Pattern[str] | None:
        return _compile("--input-name", self.input_name)

    @property
    def comm_pattern(self) -> re.Pattern[str] | None:
        return _compile("--comm-name", self.comm_name)

    @property
    def span(self) -> tuple[int, int] | None:
        """The times of `--window START:END`. Either may be left out."""
        if self.window in (None, "steps", "gpu"):
            return None
        first, colon, last = str(self.window).partition(":")
        start = parse_time(first) if first.strip() else -_FAR
        end = parse_time(last) if last.strip() else _FAR
        if not colon or start is None or end is None:
            raise NsysanError(
                f"Cannot read --window {self.window}. Give steps, gpu, or START:END with units "
                "(ns, us, ms, s, min), such as 1.5s:2s."
            )
        if end <= start:
            raise NsysanError(f"--window {self.window} is empty. Give an END after START.")
        return max(-_FAR, min(start, _FAR)), max(-_FAR, min(end, _FAR))


def _compile(flag: str, pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise NsysanError(
            f"{flag} {pattern} is not a regular expression: {error}. "
            "Put a backslash before characters such as ( [ * that are meant as they are."
        ) from error
