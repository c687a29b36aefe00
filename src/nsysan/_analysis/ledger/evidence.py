"""What the trace shows for one finding."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.drains import Drain, Drains
from nsysan._analysis.causes.host import States
from nsysan._analysis.ledger.ledger import Entries, Ledger, ranked
from nsysan._analysis.ledger.ownership import Owner, saving_states
from nsysan._analysis.ledger.python import Function, functions, gil_holder, phases, site_during
from nsysan._analysis.ledger.trapped import Trapped, find_trapped
from nsysan._analysis.measure.launches import launching_calls
from nsysan._base.arrays import Array
from nsysan._base.intervals import union
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Direction, Events, Memory, OpKind, Role, Site, Wait
from nsysan._model.names import CPU_OPERATOR, WRITING_CALL, without_numbers

_WORTH_NAMING = 0.1  # of the finding's cost
_WORKING_NS = 100_000  # a shorter operator, such as a view, does nothing but dispatch
_AS_ASKED = ("torch/_tensor", "torch/cuda/", "torch/utils/_device")  # they only pass the call on
_GIL_WAIT = "pthread_cond_timedwait"


@dataclass(frozen=True)
class HostTime:
    ns: int
    cause: Cause
    mechanism: Cause
    call: str | None
    wait: Wait
    range: str | None
    thread: str  # with its article
    in_autograd: bool
    cpu_operator: bool  # `call` is an operator that does its work with no kernel


@dataclass(frozen=True)
class Trigger:
    ns: int
    call: str
    scalar: bool  # it read a few bytes back, as `.item()` does
    site: Site | None
    operator: str | None  # the outermost that holds it


@dataclass(frozen=True)
class CopyTime:
    ns: int
    direction: Direction
    memory: Memory
    bytes: int | None
    bytes_per_s: float | None
    count: int
    own_stream: bool  # no kernel runs on its stream


@dataclass(frozen=True)
class Evidence:
    host: list[HostTime]
    triggers: list[Trigger]
    copies: list[CopyTime]
    sites: list[Site]
    collecting_ns: int  # in the garbage collector
    inferred: bool
    functions: list[Function]
    has_stacks: bool
    phases: Counter[str]  # of the making of a batch, by weight
    writes: bool
    gil_holder: str | None
    traps: list[Trapped]

    @property
    def library_site(self) -> Site | None:
        """The first site, if a library makes its call. Printing a tensor is the user's doing."""
        site = self.sites[0] if self.sites else None
        return site if site and site.via and not site.via.startswith(_AS_ASKED) else None


def gather_evidence(
    attribution: Attribution,
    ledger: Ledger,
    owner: Owner,
    *,
    drains: bool = True,
    lines: bool = True,
) -> Evidence:
    events, least = attribution.events, _WORTH_NAMING * ledger.cost(owner)
    tables = (ledger.states, ledger.triggers, ledger.copies, ledger.frames)
    seen, fired, copied, framed = (table[table.owner == owner] for table in tables)
    states = attribution.states[seen.row]
    triggers = [each for each in _triggers(attribution, fired) if drains and each.ns >= least]
    is_input = seen.cause == Cause.INPUT_PIPELINE
    site_of = np.append(events.ranges.site, NONE)
    marked = ranked([site_of[np.where(is_input, states.input, states.mark)]], seen.ns)
    sites = [events.sites[site] for (site,), ns in marked if site != NONE and ns >= least]
    sites += [each.site for each in triggers if each.site]
    sites += _copy_sites(attribution, copied, least)
    weights = {frame: weight for (frame,), weight in ranked([framed.row], framed.ns)}
    host_ns = int(seen.ns.sum()) if events.capture.sample_ns else None
    host = [each for each in _host_time(attribution, seen) if each.ns >= least]
    writing = np.append(events.names_where(WRITING_CALL.match), False)[states.call]
    return Evidence(
        host=host,
        triggers=triggers,
        copies=[each for each in _copy_time(events, copied) if each.ns >= least],
        sites=list(dict.fromkeys(sites)) if lines else [],
        collecting_ns=int(
            seen.ns[np.append(events.ranges.role == Role.GC, False)[states.mark]].sum()
        ),
        inferred=bool(is_input.any() and (states.input[is_input] == NONE).all()),
        functions=[each for each in functions(events, weights, host_ns)[:3] if each.ns >= least],
        has_stacks=bool(events.frames),
        phases=phases(events, weights) if is_input.any() else Counter(),
        writes=bool((writing | saving_states(attribution, states)).any() or len(copied)),
        gil_holder=_gil_holder(attribution, seen)
        if any(h.wait == Wait.GIL for h in host)
        else None,
        traps=find_trapped(events, ledger, owner),
    )


def _waits(events: Events, states: States) -> Array:
    """Without its call stack, a wait for the GIL still shows as Python's wait with a timeout."""
    timed = np.append(events.names_where(_GIL_WAIT.__eq__), False)[states.call]
    python = len(events.samples) or any((t.name or "").startswith("pt_") for t in events.threads)
    return np.where(timed & (states.wait == Wait.UNKNOWN) & bool(python), Wait.GIL, states.wait)


def _gil_holder(attribution: Attribution, seen: Entries) -> str | None:
    events, states = attribution.events, attribution.states
    rows = seen.row[_waits(events, states[seen.row]) == Wait.GIL]
    rows = rows[rows + 1 < len(states)]
    thread = int(np.bincount(states.thread[rows], minlength=1).argmax())
    rows = rows[states.thread[rows] == thread]
    return gil_holder(events, union(states.start[rows], states.start[rows + 1]), thread)


def _is_cpu_operator(events: Events, name: int) -> bool:
    if name < 0 or not CPU_OPERATOR.match(events.strings[name]):
        return False
    ranges, launching = events.ranges[events.ranges.name == name][:100], launching_calls(events)
    if np.mean(ranges.end - ranges.start) < _WORKING_NS:
        return False
    for start, end, thread in zip(
        *(c.tolist() for c in (ranges.start, ranges.end, ranges.thread)), strict=True
    ):
        rows = events.calls.rows_of(thread)
        if launching[rows][slice(*np.searchsorted(events.calls.start[rows], [start, end]))].any():
            return False
    return True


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
        texts[0] if len(texts) == 1 else re.sub(r"\d+", "N", texts[0])
        for texts in families.values()
    ]
    place = np.array([index[text] for text in family], np.int64)[inverse]
    dispatch = seen.cause == Cause.LAUNCH_OVERHEAD  # spread thinly over every operator and range
    keys = [
        seen.cause,
        np.where(dispatch, Cause.HOST_COMPUTE, states.cause),
        np.where(dispatch, NONE, states.call),
    ]
    keys += [_waits(events, states), np.where(dispatch, NONE, place), states.thread]
    return [
        HostTime(
            ns,
            Cause(cause),
            Cause(mechanism),
            events.call_text(call),
            Wait(wait),
            labels[label] or None if label >= 0 else None,
            "the " * events.is_main(thread) + events.thread_label(thread),
            events.threads[thread].autograd,
            _is_cpu_operator(events, call),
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
    found = []
    for (call, scalar, at), ns in ranked(keys, fired.ns)[:3]:
        own = drains[(keys[0] == call) & (keys[1] == scalar) & (site == at)]
        thread = events.calls.thread[own.call]
        place = events.sites[at] if at >= 0 else site_during(events, thread, own.start, own.end)
        found.append(
            Trigger(ns, str(events.call_text(call)), bool(scalar), place, _operator(events, own))
        )
    return found


def _operator(events: Events, drains: Drains) -> str | None:
    """Around the longest of them."""
    at = int(np.argmax(drains.end - drains.start))
    ranges = events.ranges.of(int(events.calls.thread[drains.call[at]]))
    around = ranges.name[(ranges.start <= drains.start[at]) & (ranges.end >= drains.end[at])]
    return next(filter(CPU_OPERATOR.match, (events.strings[n] for n in around.tolist())), None)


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
                int(own.count.sum()),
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
