"""Idle time spent on another rank. It has several causes, but one name and colour on a page."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nsysan._analysis.causes.attribution import Chunk
from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.ledger.ownership import Owner, Ownership
from nsysan._base.intervals import Intervals, join, union
from nsysan._model.causes import Cause
from nsysan._results.measures import Gap


def peer_waits(found: Findings) -> dict[int, Intervals]:
    """For each device that has any."""

    def of(device: int) -> Intervals:
        ownership = Ownership(found.attribution, device)

        def digest(chunk: Chunk) -> Intervals:
            pieces = chunk.host[ownership.assign(chunk).host == Owner.WAITING_ON_PEER]
            return union(pieces.start, pieces.end)

        return join(*found.attribution.map(device, digest))

    return {d: of(d) for d, ledger in found.ledgers.items() if ledger.cost(Owner.WAITING_ON_PEER)}


def blaming_peer(gap: Gap, waits: Intervals | None) -> Gap:
    start, end = np.array([gap.start_ns]), np.array([gap.start_ns + gap.duration_ns])
    mostly = waits and 2 * waits.within(start, end)[0] > gap.duration_ns
    return replace(gap, cause="peer") if mostly else gap


def with_peer(found: Findings, device: int, causes: dict[str, int]) -> dict[str, int]:
    """The causes, with that time taken out of them and listed as `peer`."""
    states, split = found.ledgers[device].states, Counter(causes)
    waits = states[states.owner == Owner.WAITING_ON_PEER]
    for cause in Cause:
        ns = int(waits.ns[waits.cause == cause].sum())
        split.update({cause.id: -ns, "peer": ns})
    return dict((+split).most_common())
