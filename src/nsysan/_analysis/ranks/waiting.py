"""When one rank's GPU was held up by the others."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk
from nsysan._analysis.findings.ownership import Owner, Ownership
from nsysan._analysis.vocabulary import Cause
from nsysan._intervals import Intervals, intersect, subtract, union
from nsysan._model import Wait


def find_waiting(attribution: Attribution, device: int) -> tuple[Intervals, Intervals]:
    """Time seen to go to other ranks; and idle time in waits whose object was not recorded."""
    study, states = attribution.study, attribution.states
    activity, span = study.activity[device], study.span(device)
    idle = subtract(activity.compute.complement(*span), activity.transfers)
    seen = [activity.communication.clip(*span), intersect(idle, _host_collectives(attribution))]
    ownership = Ownership(attribution, device)

    def digest(chunk: Chunk) -> tuple[Intervals, Intervals]:
        pieces = chunk.host
        peer = pieces[ownership.assign(chunk).host == Owner.WAITING_ON_PEER]
        unnamed = states.wait[pieces.state] == Wait.UNKNOWN
        blocked = pieces[(pieces.cause == Cause.HOST_WAIT) & unnamed]
        return union(peer.start, peer.end), union(blocked.start, blocked.end)

    parts = attribution.map(device, digest)
    waiting = _join([*seen, *(peer for peer, _ in parts)])
    return waiting, subtract(_join([blocked for _, blocked in parts]), waiting)


def _host_collectives(attribution: Attribution) -> Intervals:
    """gloo works on threads of its own, so the thread that ends a gap may show no wait."""
    events = attribution.events
    ranges = events.ranges[events.names_where(lambda n: n.startswith("gloo:"))[events.ranges.name]]
    mains = [each.main for each in attribution.study.launchers if each.main is not None]
    calls = events.os_calls[events.os_calls.wait == Wait.PEER]
    calls = calls[np.isin(calls.thread, mains)]
    return union(np.append(ranges.start, calls.start), np.append(ranges.end, calls.end))


def _join(parts: list[Intervals]) -> Intervals:
    none = np.zeros(0, np.int64)
    return union(
        np.concatenate([none, *(part.start for part in parts)]),
        np.concatenate([none, *(part.end for part in parts)]),
    )
