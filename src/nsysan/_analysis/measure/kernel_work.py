"""What each kernel does: by its name, and where that is not enough, by the kernels around it."""

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.events import Events, OpKind, Ops
from nsysan._model.kernel_names import kernel_type
from nsysan._model.kernels import PRODUCTS, Clue, Work

# Scores are as large as the products beside them; the softmax of a classifier or a router is not.
_SCORES_PER_PRODUCT = 0.15
_MOST_BY_HAND = 14  # kernels of a softmax that is written out, with its scale, mask and dropout
_AROUND_SOFTMAX = (
    Work.SOFTMAX,
    Work.ELEMENTWISE,
    Work.REDUCTION,
    Work.CAST,
    Work.COPY,
    Work.COMPILED,
    Work.MATMUL_AID,
)


def among(work: Array, *wanted: Work) -> Array:
    table = np.zeros(len(Work), bool)
    table[list(wanted)] = True
    return table.take(work)


def find_work(events: Events, ops: Ops) -> tuple[Array, Array]:
    """`Work` and `Precision` for operations in the order of their launch. Copies are OTHER."""
    kernels = np.flatnonzero(ops.kind == OpKind.KERNEL)
    kernels = kernels[np.argsort(ops.stream[kernels], kind="stable")]
    names = ops.name[kernels]
    types = np.zeros((3, len(events.strings)), np.int8)
    for name in np.flatnonzero(np.bincount(names)).tolist():
        found = kernel_type(events.strings[name])
        types[:, name] = found.work, found.precision, found.clue
    own, clue = types[0][names], types[2][names]
    if any((clue == each).any() for each in (Clue.SOFTMAX, Clue.SOFTMAX_BACKWARD, Clue.EXP)):
        _mark_attention(own, clue, (ops.end - ops.start)[kernels])
    if (clue == Clue.ADDCDIV).any():
        _mark_adam(own, clue)
    work, precision = np.zeros((2, len(ops)), np.int8)
    work[kernels], precision[kernels] = own, types[1][names]
    work[ops.kind == OpKind.GRAPH] = Work.GRAPH
    work[ops.kind == OpKind.COLLECTIVE] = Work.COMMUNICATION
    return work, precision


def _mark_attention(work: Array, clue: Array, duration: Array) -> None:
    """Attention written out is a softmax between two matrix products, and nothing but its like.

    forward   q·k  scale mask softmax dropout  ·v
    backward  dv dp  dropout softmax mask scale  dq dk
    """
    products = np.flatnonzero(work == Work.MATMUL)
    if len(products) < 2:
        return
    run = np.cumsum(work == Work.MATMUL)  # run n follows product n - 1
    between = work != Work.MATMUL

    def total(amount: Array) -> Array:
        return np.bincount(run, amount * between, len(products) + 1)

    softmax = total(clue == Clue.SOFTMAX) + total(clue == Clue.SOFTMAX_BACKWARD) > 0
    by_hand = (total(clue == Clue.EXP) > 0) & (total(work == Work.REDUCTION) > 0)
    softmax |= by_hand & (total(between) <= _MOST_BY_HAND)
    flanks = np.concatenate([[np.inf], duration[products[:-1]] + duration[products[1:]], [np.inf]])
    found = softmax & (total(~among(work, *_AROUND_SOFTMAX)) == 0)
    found &= total(duration) >= _SCORES_PER_PRODUCT * flanks
    runs = np.flatnonzero(found)
    backward = np.flatnonzero(found & (total(clue == Clue.SOFTMAX_BACKWARD) > 0))
    around = np.concatenate([runs - 1, runs, backward - 2, backward + 1])
    work[found[run] & between] = Work.ATTENTION_SCORES
    work[products[around.clip(0, len(products) - 1)]] = Work.ATTENTION_MATMUL


def _mark_adam(work: Array, clue: Array) -> None:
    """Unfused, Adam is a run of element-wise kernels from a `lerp` to an `addcdiv`."""
    run = np.cumsum(among(work, *PRODUCTS))
    opening, closing = np.flatnonzero(clue == Clue.LERP), np.flatnonzero(clue == Clue.ADDCDIV)
    first, last = np.full(run[-1] + 1, len(work)), np.full(run[-1] + 1, -1)
    np.minimum.at(first, run[opening], opening - 1)  # weight decay comes just before
    np.maximum.at(last, run[closing], closing)
    row = np.arange(len(work))
    inside = (work == Work.ELEMENTWISE) & (first[run] <= row) & (row <= last[run])
    work[inside | (work == Work.FOREACH) & (first < last)[run]] = Work.UNFUSED_ADAM
