"""What is known of a library."""

from dataclasses import dataclass
from typing import NamedTuple


class Trap(NamedTuple):
    """A behaviour of the library that loses time, with its remedy."""

    finding: str
    #: Matches the library's file that makes the call. None: any job of this library.
    file: str | None
    title: str
    detail: str
    fix: str | None = None
    call: str = ""  # matches the call, where that file makes others too
    in_its_loop: bool = False  # only where this library runs the loop


@dataclass(frozen=True)
class Framework:
    id: str
    #: These are never the user's own code, even if installed from a checkout.
    packages: tuple[str, ...] = ()
    #: Matches a kernel, range, thread or file of a job that computes with it.
    signs: str | None = None
    #: Matches its files that run the loop, if it does.
    loop: str | None = None
    #: The call that takes its options: in words, and to match a name as it was imported.
    options: tuple[str, str] | None = None
    traps: tuple[Trap, ...] = ()
