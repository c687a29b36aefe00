"""The period of a sequence of launches.

Cut the sequence at each occurrence of one symbol, and see how much of it the typical piece
explains. Pieces are compared as bags of names, so launch order and changing shapes matter little.
"""

from dataclasses import dataclass

import numpy as np

from nsysan._base.arrays import Array

_MAX_CANDIDATES = 48
_SAMPLED_PIECES = 48
_ALIKE = 0.6  # a piece is typical if it and the median piece share this much of each other
_MOSTLY = 0.72  # a kernel that runs twice or thrice a step cuts it into unlike pieces
_AS_GOOD = 0.995
_GOOD_IF_STEP_LIKE = 0.8
_MIN_SCORE = 0.5
_MOST = 0.8  # of the pieces
_WHOLE = 0.95  # loose ends must match this well to bear out a lone piece
_LENGTH_SLACK = 0.1
_NEARLY_ALL = 0.9
_GOOD_IF_EVEN = 0.6
_LONGEST_CYCLE = 8  # steps after which a growing shape picks the same kernels again
_ONE_PASS = 0.1  # a piece with less of the forward or the backward pass lacks it


@dataclass(frozen=True)
class Sequence:
    """Operations in launch order."""

    name: Array  # dense
    symbol: Array  # dense: the name with its grid
    backward: Array  # launched by an autograd thread
    learns: tuple[Array, Array]  # positions of kernels named like a backward pass, and an optimizer
    uploads: Array  # positions at which a batch arrives from the host
    waits: Array  # and at which the host reads from the GPU, or waits for it


@dataclass(frozen=True)
class Period:
    """Layers repeat too. The flags are what a step has and a layer, as a rule, lacks."""

    edges: Array  # the position at which each turn begins, and the one after the last
    trains: bool  # each turn has a forward and a backward pass
    fed: bool  # and an upload of its own
    waits: bool
    framed: bool  # other kernels run before and after, as an embedding and a head do


@dataclass(frozen=True)
class _Cut:
    anchors: Array
    typical: Array  # the median piece, as a count of each name
    score: float
    trains: bool
    fed: bool
    waits: bool
    even: bool  # the pieces are alike in their waits, or in their length


def find_period(sequence: Sequence, most: int | None = None) -> Period | None:
    """A period of at `most` so many turns."""
    candidates = [a for a in _candidates(sequence) if most is None or len(a) <= most]
    cuts = [cut for anchors in candidates if (cut := _judge(sequence, anchors))]
    best = max((cut.score for cut in cuts), default=0.0)
    if best < _MIN_SCORE:
        return None
    # Any multiple of the period fits too, so take the finest cut that is good enough. A repeated
    # layer also fits nearly as well, but it has neither a batch of its own nor both passes.
    likely = [c for c in cuts if (c.trains or c.fed) and c.score >= _GOOD_IF_STEP_LIKE * best]
    cut = _finest(likely or [c for c in cuts if c.score >= _AS_GOOD * best])
    if not cut.trains:
        # Odd and even lengths pick other kernels, so two tokens match better than one. Layers
        # never divide a step evenly: one piece holds the head and the embedding too.
        limit = _LONGEST_CYCLE * len(cut.anchors)
        even = [c for c in cuts if c.even and c.score >= _GOOD_IF_EVEN * best]
        finer = [c for c in even if 1.5 * len(cut.anchors) <= len(c.anchors) <= limit]
        cut = _finest([c for c in finer if c.waits >= cut.waits and c.fed >= cut.fed] or [cut])
    if (edges := _edges(sequence, cut)) is None:
        return None
    foreign = cut.typical[sequence.name] == 0
    framed = bool(foreign[: cut.anchors[0]].any() and foreign[cut.anchors[-1] :].any())
    return Period(edges, cut.trains, cut.fed, cut.waits, framed)


def _finest(cuts: list[_Cut]) -> _Cut:
    finest = max(len(cut.anchors) for cut in cuts)
    return max((c for c in cuts if len(c.anchors) >= _MOST * finest), key=lambda cut: cut.score)


def _candidates(sequence: Sequence) -> list[Array]:
    """For each distinct number of occurrences, the positions of the first symbol that has it."""
    found: dict[tuple[int, int], tuple[int, Array, int]] = {}
    for level, column in enumerate((sequence.symbol, sequence.name)):
        counts = np.bincount(column)
        first = np.full(len(counts), len(column))
        first[column[::-1]] = np.arange(len(column))[::-1]
        for count in np.unique(counts[counts >= 2]).tolist():
            sharing = np.flatnonzero(counts == count)
            found[count, level] = (len(sharing), column, int(sharing[first[sharing].argmin()]))
    # Many kernels run exactly once a step, so the most common counts are the likeliest.
    likeliest = sorted(found.items(), key=lambda item: (-item[1][0], item[0]))[:_MAX_CANDIDATES]
    candidates = [np.flatnonzero(column == value) for _, (_, column, value) in likeliest]
    return [*candidates, sequence.uploads] if len(sequence.uploads) >= 2 else candidates


def _judge(sequence: Sequence, anchors: Array) -> _Cut | None:
    names = int(sequence.name.max()) + 1
    inner = len(anchors) - 1
    # Random rather than evenly spaced, which could fall in step with the pattern.
    sampled = np.random.default_rng(0).permutation(inner)[:_SAMPLED_PIECES]
    pieces = [slice(anchors[i], anchors[i + 1]) for i in sampled]
    bags = np.stack([np.bincount(sequence.name[piece], minlength=names) for piece in pieces])
    typical = np.sort(bags, axis=0)[(len(bags) - 1) // 2]
    shared = np.where(_alike(bags, typical), np.minimum(bags, typical).sum(axis=1), 0)
    # The two loose ends together may make one more piece.
    ends = np.append(sequence.name[: anchors[0]], sequence.name[anchors[-1] :])
    loose = int(np.minimum(np.bincount(ends, minlength=names), typical).sum())
    loose = loose if loose >= (_WHOLE if inner == 1 else _ALIKE) * typical.sum() else 0
    if np.mean(shared > 0) < _MOSTLY or np.count_nonzero(shared) + bool(loose) < 2:
        return None
    explained = min(int(anchors[-1] - anchors[0]), shared.mean() * inner)
    backward = np.array([sequence.backward[piece].mean() for piece in pieces])
    if np.median(backward) > 1 - _ONE_PASS > sequence.backward.mean():
        return None  # the layers of one backward pass
    both_passes = np.mean((backward > _ONE_PASS) & (backward < 1 - _ONE_PASS))
    named = [np.diff(np.searchsorted(at, anchors)) > 0 for at in sequence.learns]
    both_passes = max(both_passes, np.mean(named[0] & named[1]))
    fed = np.mean(np.diff(np.searchsorted(sequence.uploads, anchors)) == 1)
    score = (explained + loose) / len(sequence.name)
    waits = np.diff(np.searchsorted(sequence.waits, anchors))
    waiting = bool(np.mean(waits > 0) >= _MOST)
    sizes = waits if waiting else np.diff(anchors)
    even = bool(np.mean(sizes == np.median(sizes)) >= _NEARLY_ALL)
    return _Cut(
        anchors, typical, score, bool(both_passes >= _MOST), bool(fed >= _MOST), waiting, even
    )


def _alike(bags: Array, typical: Array) -> Array:
    shared = np.minimum(bags, typical).sum(axis=-1)
    return np.asarray(shared >= _ALIKE * np.maximum(bags.sum(axis=-1), typical.sum()))


def _edges(sequence: Sequence, cut: _Cut) -> Array | None:
    """Move the cuts from the anchor back to where a step begins, and drop ends that are none."""
    anchors, size = cut.anchors, len(sequence.name)
    length = int(np.median(np.diff(anchors)))
    head, tail = int(anchors[0]), size - int(anchors[-1])
    if head < length and abs(head + tail - length) <= _LENGTH_SLACK * length:
        lead = head
    else:
        lead = length - tail if tail <= length and head >= length - tail else 0
    edges = np.unique((anchors - lead).clip(0))
    rest = size - int(edges[-1])
    if rest >= (1 - _LENGTH_SLACK) * length:
        edges = np.append(
            edges, size if rest <= (1 + _LENGTH_SLACK) * length else edges[-1] + length
        )

    def is_step(first: int, last: int) -> bool:
        bag = np.bincount(sequence.name[first:last], minlength=len(cut.typical))
        return bool(np.minimum(bag, cut.typical).sum() >= _ALIKE * cut.typical.sum())

    while len(edges) > 2 and not is_step(edges[0], edges[1]):
        edges = edges[1:]
    while len(edges) > 2 and not is_step(edges[-2], edges[-1]):
        edges = edges[:-1]
    return edges if len(edges) > 2 else None
