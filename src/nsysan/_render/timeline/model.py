"""A timeline, small enough for a page whatever the size of the trace."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals
from nsysan._model.causes import Cause
from nsysan._model.events import Events, Table

# A tone is what a colour means. A range's own colour is kept as OWN_COLOR + 0xRRGGBB.
IDLE_TONES, PEER = [*(cause.id for cause in Cause), "peer"], len(Cause)
TONES = ["compute", "communication", "copy", *IDLE_TONES, "call", "range"]
COMPUTE, COMMUNICATION, COPY, FIRST_CAUSE = range(4)
CALL, RANGE, OWN_COLOR = len(TONES) - 2, len(TONES) - 1, len(TONES)

LaneKind: TypeAlias = Literal[
    "steps", "projected", "kernels", "copies", "idle", "ranges", "python", "calls", "os", "overhead"
]
Cover: TypeAlias = dict[int, Array]  # for each tone, its nanoseconds in each bin


@dataclass
class Marks(Table):
    """Events drawn one by one, sorted by start."""

    start: Array
    end: Array
    name: Array  # in `Timeline.names`
    tone: Array
    bytes: Array  # 0 where it does not apply or is not known


@dataclass(frozen=True)
class Lane:
    kind: LaneKind
    label: str
    marks: Marks  # those that touch the detailed parts
    cover: Cover = field(default_factory=dict)  # over `Timeline.edges`


@dataclass(frozen=True)
class Group:
    title: str
    device: int | None  # None for a thread
    lanes: list[Lane]
    feeds: list[int] = field(default_factory=list)  # the GPUs on which a thread launches


@dataclass(frozen=True)
class Extent:
    name: str | None
    start: int
    end: int


@dataclass(frozen=True)
class StepBars:
    """The budget of each step or, where there are many, of each run of steps."""

    edges: Array
    counts: Array
    names: list[str]  # of each bar's first step
    longest: Array
    cover: Cover


@dataclass(frozen=True)
class Timeline:
    device: int  # whose budget `overview` and `steps` show
    edges: Array  # of bins; each lies wholly inside `detail` or wholly outside
    detail: Intervals
    names: list[tuple[str, str]]  # short, and in full
    groups: list[Group]
    overview: Cover
    typical: Extent
    worst: Extent | None
    steps: StepBars | None
    left_out: list[str]  # what has no lane

    @property
    def steps_whole(self) -> bool:
        """A single step can hold more events than a page."""
        steps = [step for step in (self.typical, self.worst) if step]
        return all(self.detail.clip(s.start, s.end).total == s.end - s.start for s in steps)

    @property
    def complete(self) -> bool:
        return self.detail.total == int(self.edges[-1] - self.edges[0])


def device_title(scope: Scope, device: int) -> str:
    about = scope.events.devices[device]
    return f"GPU {about.id}" + (f" · {about.name}" if about.name else "")


def thread_name(events: Events, thread: int) -> str:
    """No two threads of a process share one."""
    about = events.threads[thread]
    return f"autograd thread {about.tid}" if about.autograd else events.thread_label(thread)


def thread_title(scope: Scope, thread: int) -> str:
    events = scope.events
    about = events.threads[thread]
    label = "autograd thread" if about.autograd else events.thread_label(thread)
    pid = f" · pid {events.processes[about.process].pid}" if len(scope.launchers) > 1 else ""
    return f"CPU · {label}{pid}"
