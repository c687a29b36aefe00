"""What the trace shows for one finding."""

from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.ledger.ledger import Entries, Ledger, ranked
from nsysan._analysis.ledger.ownership import Owner
from nsysan._base.intervals import Array
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Direction, Events, Memory, OpKind, Role, Site, Wait
from nsysan._model.names import without_numbers

_WORTH_NAMING = 0.1  # of the finding's cost


@dataclass(frozen=True)
class HostTime:
    ns: int
    cause: Cause
    mechanism: Cause
    call: str | None
    wait: Wait
    range: str | None
    thread: str  # with its article


@dataclass(frozen=True)
class Trigger:
    ns: int
    call: str
    scalar: bool  # it read a few bytes back, as `.item()` does
    site: Site | None


@dataclass(frozen=True)
class CopyTime:
    ns: int
    direction: Direction
    memory: Memory
    bytes: int | None
    bytes_per_s: float | None
    own_stream: bool  # no kernel runs on its stream


@dataclass(frozen=True)
class Evidence:
    host: list[HostTime]
    triggers: list[Trigger]
    copies: list[CopyTime]
    sites: list[Site]
    collecting_ns: int  # in the garbage collector
    inferred: bool

    @property
    def library_site(self) -> Site | None:
        """The first site, if a library makes its call. Printing a tensor is the user's doing."""
        site = self.sites[0] if self.sites else None
        return site if site and site.via and not site.via.startswith("torch/_tensor") else None


def gather_evidence(
    attribution: Attribution,
    ledger: Ledger,
    owner: Owner,
    *,
    drains: bool = True,
    lines: bool = True,
) -> Evidence:
    events, least = attribution.events, _WORTH_NAMING * ledger.cost(owner)
    seen, fired, copied = (
        t[t.owner == owner] for t in (ledger.states, ledger.triggers, ledger.copies)
    )
    states = attribution.states[seen.row]
    triggers = _triggers(attribution, fired) if drains else []
    is_input = seen.cause == Cause.INPUT_PIPELINE
    site_of = np.append(events.ranges.site, NONE)
    marked = ranked([site_of[np.where(is_input, states.input, states.mark)]], seen.ns)
    sites = [events.sites[site] for (site,), ns in marked if site != NONE and ns >= least]
    sites += [t.site for t in triggers if t.site is not None and t.ns >= least]
    sites += _copy_sites(attribution, copied, least)
    return Evidence(
        host=[each for each in _host_time(attribution, seen) if each.ns >= least],
        triggers=[each for each in triggers if each.ns >= least],
        copies=[each for each in _copy_time(events, copied) if each.ns >= least],
        sites=list(dict.fromkeys(sites)) if lines else [],
        collecting_ns=int(
            seen.ns[np.append(events.ranges.role == Role.GC, False)[states.mark]].sum()
        ),
        inferred=bool(is_input.any() and (states.input[is_input] == NONE).all()),
    )


def _host_time(attribution: Attribution, seen: Entries) -> list[HostTime]:
    events, states = attribution.events, attribution.states[seen.row]
    # `step 3` and `step 4` are one place in the code.
    names, inverse = np.unique(
        np.append(events.ranges.name, NONE)[states.range], return_inverse=True
    )
    families: dict[str, list[str]] = {}
    family = []
    for text in (events.strings[name] if name >= 0 else "" for name in names.tolist()):
        families.setdefault(without_numbers(text), []).append(text)
        family.append(without_numbers(text))
    index = {text: n for n, text in enumerate(families)}
    labels = [
        texts[0] if len(texts) == 1 else key.replace("#", "N") for key, texts in families.items()
    ]
    place = np.array([index[text] for text in family], np.int64)[inverse]
    dispatch = seen.cause == Cause.LAUNCH_OVERHEAD  # spread thinly over every operator and range
    keys = [
        seen.cause,
        np.where(dispatch, Cause.HOST_COMPUTE, states.cause),
        np.where(dispatch, NONE, states.call),
    ]
    keys += [states.wait, np.where(dispatch, NONE, place), states.thread]
    return [
        HostTime(
            ns,
            Cause(cause),
            Cause(mechanism),
            events.call_text(call),
            Wait(wait),
            labels[label] or None if label >= 0 else None,
            "the " * events.is_main(thread) + events.thread_label(thread),
        )
        for (cause, mechanism, call, wait, label, thread), ns in ranked(keys, seen.ns)[:3]
    ]


def _triggers(attribution: Attribution, fired: Entries) -> list[Trigger]:
    events, drains = attribution.events, attribution.drains[fired.row]
    direction = np.append(events.copies.direction, Direction.UNKNOWN)[drains.copy]
    site = np.append(events.ranges.site, NONE)[drains.mark]
    keys = [
        events.calls.name[drains.call],
        (direction == Direction.DEVICE_TO_HOST) & (drains.kind == Drain.SYNC),
        site,
    ]
    return [
        Trigger(
            ns, str(events.call_text(call)), bool(scalar), events.sites[at] if at >= 0 else None
        )
        for (call, scalar, at), ns in ranked(keys, fired.ns)[:3]
    ]


def _copy_sites(attribution: Attribution, copied: Entries, least: float) -> list[Site]:
    events, drains = attribution.events, attribution.drains
    site = np.full(len(events.copies) + 1, NONE)
    site[drains.copy] = np.append(events.ranges.site, NONE)[drains.mark]
    found = ranked([site[np.searchsorted(events.copies.op, copied.row)]], copied.ns)
    return [events.sites[at] for (at,), ns in found if at != NONE and ns >= least]


def _copy_time(events: Events, copied: Entries) -> list[CopyTime]:
    rows = np.searchsorted(events.copies.op, copied.row)
    copies = events.copies[rows]
    found = []
    for (direction, memory), ns in ranked([copies.direction, copies.memory], copied.ns):
        own = events.copies[
            np.unique(rows[(copies.direction == direction) & (copies.memory == memory)])
        ]
        size = int(own.bytes.sum()) if (own.bytes >= 0).all() else None
        elapsed = int((events.ops.end[own.op] - events.ops.start[own.op]).sum())
        rate = size * 1e9 / elapsed if size is not None and elapsed else None
        found.append(
            CopyTime(
                ns,
                Direction(direction),
                Memory(memory),
                size,
                rate,
                _apart(events, own.op, own.bytes),
            )
        )
    return found


def _apart(events: Events, ops: Array, size: Array) -> bool:
    """Whether most of the bytes travel on a stream that runs few of the kernels."""
    stream = int(np.bincount(events.ops.stream[ops], np.maximum(size, 1)).argmax())
    sample = events.ops[:: max(1, len(events.ops) // 100_000)]
    kernels = sample.stream[sample.kind <= OpKind.GRAPH]
    return bool(len(kernels) and np.mean(kernels == stream) < 0.1)
