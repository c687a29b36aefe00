"""One device's idle time by cause: exactly in the detailed parts, and in bins everywhere."""

from dataclasses import dataclass, replace

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk, Pieces
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals
from nsysan._model.events import NONE, Table
from nsysan._model.names import call_name
from nsysan._render.timeline.downsample import Names, touching
from nsysan._render.timeline.model import FIRST_CAUSE, IDLE_TONES, PEER, Cover, Lane, Marks


@dataclass
class Blamed(Table):
    """Idle time, sorted, with the thread and the name of the call to blame, or NONE."""

    start: Array
    end: Array
    cause: Array
    thread: Array
    call: Array


@dataclass(frozen=True)
class Idle:
    pieces: Blamed
    times: Array
    before: Array  # for each cause, its total before each of `times`

    def cover(self, edges: Array) -> Cover:
        """The edges must be among `times`."""
        totals = np.diff(self.before[:, np.searchsorted(self.times, edges)])
        return {FIRST_CAUSE + cause: ns for cause, ns in enumerate(totals) if ns.any()}

    def lane(self, edges: Array, names: Names) -> Lane:
        return Lane("idle", "Idle, by cause", idle_marks(self.pieces, names), self.cover(edges))


def idle_marks(pieces: Blamed, names: Names) -> Marks:
    name, tone = names.of(pieces.call, call_name), pieces.cause.astype(np.int64) + FIRST_CAUSE
    return Marks(pieces.start, pieces.end, name, tone, np.zeros_like(tone))


def find_idle(
    attribution: Attribution, device: int, times: Array, detail: Intervals, peer: Intervals | None
) -> Idle:
    def digest(chunk: Chunk) -> tuple[Array, Pieces]:
        pieces = chunk.all_pieces()
        if peer:
            pieces = replace(
                pieces, cause=np.where(peer.contains(pieces.start), PEER, pieces.cause)
            )
        before = np.zeros((len(IDLE_TONES), len(times)), np.int64)
        kept = []
        # Each of the two parts is sorted, so none of these millions needs sorting.
        for part in (pieces[: len(chunk.host)], pieces[len(chunk.host) :]):
            for cause in np.flatnonzero(np.bincount(part.cause)).tolist():
                own = part.cause == cause
                before[cause] += Intervals(part.start[own], part.end[own]).before(times)
            kept.append(part[touching(part.start, part.end, detail)])
        return before, Pieces.concatenate(kept)

    befores, kept = zip(*attribution.map(device, digest), strict=True)
    return Idle(blame(attribution, Pieces.concatenate(list(kept))), times, np.sum(befores, 0))


def blame(attribution: Attribution, pieces: Pieces) -> Blamed:
    """Neighbours that say the same are joined."""
    pieces = pieces[np.argsort(pieces.start, kind="stable")]
    thread, call = np.full((2, len(pieces)), NONE)
    hosts = pieces.state >= 0
    thread[hosts] = attribution.states.thread[pieces.state[hosts]]
    call[hosts] = attribution.states.call[pieces.state[hosts]]
    new = np.ones(len(pieces), bool)
    new[1:] = pieces.start[1:] > pieces.end[:-1]
    for column in (pieces.cause, thread, call):
        new[1:] |= column[1:] != column[:-1]
    last = np.roll(new, -1)
    return Blamed(pieces.start[new], pieces.end[last], pieces.cause[new], thread[new], call[new])
