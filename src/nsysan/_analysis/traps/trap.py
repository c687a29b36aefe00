"""What every trap consists of."""

from collections.abc import Callable
from dataclasses import dataclass

from nsysan._analysis.traps.signs import Signs
from nsysan._base.intervals import Intervals

#: In `Trap.findings`: the time of the kernels themselves, which makes an opportunity.
KERNELS = "kernels"
AFTER_SYNC = ("host_sync",)
ON_HOST = ("launch_bound", "host_bound", "host_sync")
IN_COPIES = ("blocking_h2d_copy", "blocking_d2h_copy", "unoverlapped_copy")
AMONG_RANKS = ("exposed_communication", "waiting_on_peer")


@dataclass(frozen=True, eq=False)
class Trap:
    id: str
    #: A sentence without its full stop. Of a slow kernel, what follows "52% of that is".
    what: str
    title: str  # what to do
    detail: str
    #: Those whose time it can explain.
    findings: tuple[str, ...]
    #: When it holds. A sync in that time brings along the stall that follows it.
    shows: Callable[[Signs], Intervals] | None = None
    #: It also holds under any Python frame whose "file:function" this matches, if that recurs.
    frames: str | None = None
    #: Traits that the program must have.
    only: tuple[str, ...] = ()
    #: The host's time in it goes to the first of `findings`, whichever would else have it.
    owns: bool = False
    #: It slows the dispatch of every operator: wherever it shows, all of `launch_bound` is its.
    slows_launches: bool = False
    #: The fix that it is a way of making. It takes that one's place, and its prediction.
    #: Without one, a trap that explains most of a finding takes the place of all its advice.
    fix: str | None = None
    #: A fix that does what `title` says. Its code is shown.
    through: str | None = None
    #: It is told only where no other trap is.
    general: bool = False
    numerics: str = ""
