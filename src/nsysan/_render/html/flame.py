"""Flame graphs: of lost time by finding and Python function, and of a loader's workers."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.ledger.ledger import ranked
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import user_frame
from nsysan._base.units import duration, percent, plural
from nsysan._model.causes import Cause
from nsysan._model.events import Events, Frame
from nsysan._render.html import words
from nsysan._render.timeline.python import function_label

WORKERS = "workers"
_NARROWEST = 0.01  # of a root
_DEEPEST, _STEM = 32, 3  # rows in all, and rows above the first that branches
_NOT_BRANCHING = 0.99


@dataclass(frozen=True)
class Box:
    label: str
    location: str  # its costliest line
    own: bool
    share: float  # of its root
    amount: str
    basis: str  # how many samples that rests on
    children: list["Box"]


@dataclass(frozen=True)
class Flame:
    key: str
    tone: str
    weight: int  # its width beside the other flames of lost time
    root: Box


@dataclass(frozen=True)
class Flames:
    lost: list[Flame]
    workers: Flame | None
    samples: int  # that fell in lost time; 0 where frames are exact

    def key_of(self, id_: str, device: int) -> str | None:
        """Where a finding's functions are. While the loop waits for workers, theirs tell more."""
        if self.workers and id_ == Owner.INPUT_PIPELINE.id:
            return WORKERS
        return next((each.key for each in self.lost if each.key == f"{id_}-{device}"), None)


@dataclass
class _Node:
    lines: Counter[Frame] = field(default_factory=Counter)
    children: dict[tuple[str, str, int | None], "_Node"] = field(default_factory=dict)

    @property
    def weight(self) -> int:
        return self.lines.total()

    @property
    def frame(self) -> Frame:
        return self.lines.most_common(1)[0][0]


def find_flames(found: Findings) -> Flames:
    """From the ledger, so that the figures are those of the findings' evidence."""
    scope, events = found.scope, found.scope.events
    sampled, lost, samples = bool(events.capture.sample_ns), [], 0
    for device, ledger in found.ledgers.items():
        number, steps = events.devices[device].id, scope.step_count(device)
        for owner in map(Owner, set(ledger.frames.owner.tolist())):
            framed, seen = (each[each.owner == owner] for each in (ledger.frames, ledger.states))
            weights = {frame: weight for (frame,), weight in ranked([framed.row], framed.ns)}
            ns = int((seen if sampled else framed).ns.sum())
            label = words.verdict(owner.id) + f" on GPU {number}" * (len(found.ledgers) > 1)
            root = _root(events, weights, label, _time_of(ns, steps), sampled=sampled)
            (cause,), _ = ranked([seen.cause], seen.ns)[0]
            tone = "peer" if owner == Owner.WAITING_ON_PEER else Cause(cause).id
            lost.append(Flame(f"{owner.id}-{number}", tone, ns, root))
            samples += sum(weights.values()) * sampled
    workers = None
    if events.worker_samples:
        root = _root(events, events.worker_samples, "Making batches", percent, sampled=True)
        workers = Flame(WORKERS, Cause.INPUT_PIPELINE.id, 1, root)
    return Flames(sorted(lost, key=lambda flame: -flame.weight), workers, samples)


def _time_of(ns: int, steps: int | None) -> Callable[[float], str]:
    return lambda share: duration(share * ns / (steps or 1)) + " a step" * bool(steps)


def _root(
    events: Events,
    weights: Mapping[int, int],
    label: str,
    amount: Callable[[float], str],
    *,
    sampled: bool,
) -> Box:
    top, total = _Node(), sum(weights.values())
    for innermost, weight in weights.items():
        node = top
        for frame in _path(events, innermost):
            # A traced frame bears the line of its `def`, which tells one `forward` from another.
            key = frame.function, frame.file, None if sampled else frame.line
            node = node.children.setdefault(key, _Node())
            node.lines[frame] += weight

    stem = [node for node in _chain(top, total)[1:] if node.frame.own]
    top = stem[-_STEM - 1] if len(stem) > _STEM else top

    def box(node: _Node, depth: int) -> Box:
        frame, share = node.frame, node.weight / total
        basis = f"{node.weight:,} of {plural(total, 'sample')}" * sampled
        about = function_label(frame), frame.location, frame.own
        return Box(*about, share, amount(share), basis, boxes(node, depth, frame.own))

    def boxes(parent: _Node, depth: int, own: bool) -> list[Box]:
        nodes = [each for each in parent.children.values() if each.weight >= _NARROWEST * total]
        nodes = sorted(
            nodes if own else (_chain(node)[-1] for node in nodes), key=lambda each: -each.weight
        )
        return [box(node, depth + 1) for node in nodes if depth < _DEEPEST]

    return Box(
        label, "", True, 1, amount(1), plural(total, "sample") * sampled, boxes(top, 0, True)
    )


def _path(events: Events, innermost: int) -> list[Frame]:
    """The user's frames, the outermost first, and then the library that the last one called."""
    stack, (_, callee) = events.stack(innermost), user_frame(events, innermost)
    own = [frame for frame in stack if frame.own]
    library = stack[: stack.index(callee) + 1] if callee else [] if own else stack
    return own[::-1] + library[::-1]


def _chain(node: _Node, weight: int | None = None) -> list[_Node]:
    """It, and the functions that only pass its time on to one another. Most say nothing."""
    chain, least = [node], _NOT_BRANCHING * (weight or node.weight)
    while heirs := [each for each in chain[-1].children.values() if each.weight >= least]:
        chain += heirs
    return chain
