"""Add up one device's lost time by finding: in all, by step, and by what was seen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk, Pieces
from nsysan._analysis.ledger.ownership import Owner, Ownership
from nsysan._analysis.ledger.python import frames_during
from nsysan._analysis.traps.registry import Sighting
from nsysan._analysis.traps.trap import KERNELS
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, join, sum_by
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Table
from nsysan._model.thresholds import QUEUED_GAP_NS

_OWNERS = len(Owner)
_CAUSES = len(Cause)
_RUN = 24  # stretches in an excerpt of launch overhead


@dataclass
class Entries(Table):
    """Lost time by owner and by a row of another table."""

    owner: Array
    row: Array
    cause: Array
    ns: Array


@dataclass
class Ledger:
    causes: Array
    by_step: Array  # owner by step; one column if steps do not tile the window
    states: Entries
    triggers: Entries
    copies: Entries  # by row of `ops`
    frames: Entries  # by Python frame: nanoseconds or, of sampled stacks, a count
    io: Intervals
    stalled_ns: int  # queued operations that did not start
    sightings: Sequence[Sighting]
    trapped: Array  # by sighting and owner
    worst: dict[Owner, tuple[int, int, int]] = field(default_factory=dict)  # ns, start, end

    def cost(self, owner: Owner) -> int:
        return int(self.by_step[owner].sum())


def make_ledger(
    attribution: Attribution, device: int, sightings: Sequence[Sighting] = ()
) -> Ledger:
    scope, ownership = attribution.scope, Ownership(attribution, device, sightings)
    steps = scope.steps_on(device)
    edges = steps.edges if steps and scope.step_count(device) else np.array(scope.span(device))
    parts = attribution.map(device, lambda chunk: _chunk_ledger(ownership, chunk, edges))
    worst = defaultdict(list)
    for part in parts:
        for owner, found in part.worst.items():
            worst[owner].append(found)
    by_step = np.zeros((_OWNERS, len(edges) - 1), np.int64)
    for part, (start, _) in zip(parts, attribution.chunk_spans(device), strict=True):
        first = min(int(np.searchsorted(edges, start, "right")) - 1, len(edges) - 2)
        by_step[:, first : first + part.by_step.shape[1]] += part.by_step
    return Ledger(
        causes=np.sum([part.causes for part in parts], axis=0),
        by_step=by_step,
        states=Entries.concatenate([part.states for part in parts]),
        triggers=Entries.concatenate([part.triggers for part in parts]),
        copies=Entries.concatenate([part.copies for part in parts]),
        frames=Entries.concatenate([part.frames for part in parts]),
        io=join(*(part.io for part in parts)),
        stalled_ns=sum(part.stalled_ns for part in parts),
        sightings=sightings,
        trapped=np.sum([part.trapped for part in parts], axis=0),
        worst={owner: max(found, key=lambda each: each[0]) for owner, found in worst.items()},
    )


def _chunk_ledger(ownership: Ownership, chunk: Chunk, edges: Array) -> Ledger:
    gaps, pieces, owned = chunk.gaps, chunk.host, ownership.assign(chunk)
    talk = ownership.activity.communication.clip(chunk.start, chunk.end)
    talk_owner = np.full(len(talk), Owner.EXPOSED_COMMUNICATION, np.int8)
    owner = np.concatenate([owned.host, owned.rest, owned.copy, talk_owner]).astype(np.int64)
    start = np.concatenate([pieces.start, gaps.host_end, owned.copy_time.start, talk.start])
    end = np.concatenate([pieces.end, gaps.end, owned.copy_time.end, talk.end])
    others = np.append(owned.copy_time.start, talk.start)
    stretch = np.concatenate(
        [
            gaps.stretch[pieces.gap],
            gaps.stretch,
            np.searchsorted(chunk.stretches.start, others, "right") - 1,
        ]
    )
    length, waited = pieces.end - pieces.start, gaps.end - gaps.host_end
    worst = _worst(owner, stretch, end - start, chunk.stretches)
    dispatch = (owned.host == Owner.LAUNCH_BOUND) & (pieces.cause == Cause.LAUNCH_OVERHEAD)
    if dispatch.any():
        lost = sum_by(stretch[: len(pieces)], length * dispatch, len(chunk.stretches))
        worst[Owner.LAUNCH_BOUND] = _densest(lost, chunk.stretches)
    trapped = np.zeros((len(ownership.sightings), _OWNERS), np.int64)
    for row, sighting in zip(trapped, ownership.sightings, strict=True):
        if sighting.trap.findings != (KERNELS,):
            inside = sighting.during.within(start, end)
            drained = sighting.drains[np.append(owned.trigger[pieces.gap], owned.trigger)]
            inside[: len(drained)][drained] = (end - start)[: len(drained)][drained]
            row[:] = sum_by(owner, inside, _OWNERS)
    return Ledger(
        causes=chunk.totals(),
        by_step=_by_step(owner, start, end, edges, chunk),
        states=_entries(owned.host, pieces.state, pieces.cause, length),
        triggers=_entries(owned.host, owned.trigger[pieces.gap], pieces.cause * 0, length),
        copies=_entries(
            owned.copy, owned.copy_op, owned.copy * 0, owned.copy_time.end - owned.copy_time.start
        ),
        frames=_frames(ownership, pieces, owned.host),
        io=owned.io,
        stalled_ns=int(waited[(waited > QUEUED_GAP_NS) & (gaps.rest == Cause.DEVICE_GAP)].sum()),
        sightings=ownership.sightings,
        trapped=trapped,
        worst=worst,
    )


def _frames(ownership: Ownership, pieces: Pieces, owner: Array) -> Entries:
    """Only of the thread that is blamed, and only inside the lost time."""
    if not len(ownership.samples):
        return Entries.empty()
    thread, parts = ownership.python_thread[ownership.attribution.states.thread[pieces.state]], []
    for each in np.unique(thread).tolist():
        rows = np.flatnonzero(thread == each)
        at, frame, weight = frames_during(
            ownership.samples, each, pieces.start[rows], pieces.end[rows]
        )
        parts.append(_entries(owner[rows[at]], frame, pieces.cause[rows[at]], weight))
    return Entries.concatenate(parts)


def _by_step(owner: Array, start: Array, end: Array, edges: Array, chunk: Chunk) -> Array:
    """Columns begin at the chunk's first step."""
    first = min(int(np.searchsorted(edges, chunk.start, "right")) - 1, len(edges) - 2)
    edges = edges[first : max(first + 1, int(np.searchsorted(edges, chunk.end, "left"))) + 1]
    count = len(edges) - 1
    step = (np.searchsorted(edges, start, "right") - 1).clip(0, count - 1)
    totals = np.zeros(_OWNERS * count, np.int64)
    while len(step):  # a part that crosses into later steps pays into each
        stop = np.minimum(end, edges[step + 1])
        totals += sum_by(owner * count + step, stop - start, len(totals))
        more = stop < end
        owner, start, end, step = owner[more], stop[more], end[more], step[more] + 1
    return totals.reshape(_OWNERS, count)


def _entries(owner: Array, row: Array, cause: Array, length: Array) -> Entries:
    keep = row != NONE
    if not keep.any():
        return Entries.empty()
    key = (row[keep].astype(np.int64) * _OWNERS + owner[keep]) * _CAUSES + cause[keep]
    runs = np.flatnonzero(np.append(True, key[1:] != key[:-1]))  # long, so less is left to sort
    keys, group = np.unique(key[runs], return_inverse=True)
    ns = sum_by(group, np.add.reduceat(length[keep], runs), len(keys))
    return Entries(keys // _CAUSES % _OWNERS, keys // (_CAUSES * _OWNERS), keys % _CAUSES, ns)


def _worst(
    owner: Array, stretch: Array, length: Array, stretches: Intervals
) -> dict[Owner, tuple[int, int, int]]:
    if not len(stretches):
        return {}
    lost = sum_by(owner * len(stretches) + stretch, length, _OWNERS * len(stretches))
    lost = lost.reshape(_OWNERS, -1)
    return {
        each: (int(lost[each, at]), int(stretches.start[at]), int(stretches.end[at]))
        for each, at in zip(Owner, lost.argmax(axis=1).tolist(), strict=True)
        if lost[each, at]
    }


def _densest(lost: Array, stretches: Intervals) -> tuple[int, int, int]:
    """Launch overhead is many short gaps. Its longest single one is the least like the rest."""
    run, before = min(_RUN, len(lost)), np.append(0, np.cumsum(lost))
    ns = before[run:] - before[:-run]
    start, end = stretches.start[: len(ns)], stretches.end[run - 1 :]
    at = int(np.argmax(ns / (end - start)))
    return int(ns[at]), int(start[at]), int(end[at])


def ranked(keys: list[Array], ns: Array) -> list[tuple[tuple[int, ...], int]]:
    """Totals for each distinct combination of keys, the largest first."""
    totals: Counter[tuple[int, ...]] = Counter()
    if len(ns):
        order = np.lexsort(keys)
        columns = np.stack(keys)[:, order]
        first = np.flatnonzero(np.append(True, (columns[:, 1:] != columns[:, :-1]).any(axis=0)))
        sums = np.add.reduceat(ns[order], first).tolist()
        totals.update(dict(zip(map(tuple, columns[:, first].T.tolist()), sums, strict=True)))
    return totals.most_common()
