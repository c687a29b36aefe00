"""Which copies bring a batch to the GPU."""

import numpy as np

from nsysan._analysis.measure.launches import Launcher
from nsysan._base.arrays import Array
from nsysan._model.events import Copies, Direction, Events, OpKind
from nsysan._model.thresholds import BULK_BYTES

_SCALAR_BYTES = 64
_SHARE_OF_LARGE = 0.05
_MIN_RECURRENCE = 2


def batch_copies(events: Events, launcher: Launcher) -> Array:
    """The rows of `ops` at which a batch begins to arrive."""
    rows, returning = large_uploads(events, launcher)
    return np.asarray(rows[~returning])


def large_uploads(events: Events, launcher: Launcher) -> tuple[Array, Array]:
    """The first row of `ops` of each group of uploads, and whether it brings results back.

    Uploads with no kernel launched between them are one group. Those count that are not tiny
    beside the large recurring ones, which passes over constants made inside the model.
    """
    nothing = np.zeros(0, np.int64), np.zeros(0, bool)
    ops, copies = events.ops, events.copies
    keep = (copies.direction == Direction.HOST_TO_DEVICE) & launcher.streams[ops.stream[copies.op]]
    uploads = copies[keep & (ops.call[copies.op] >= 0)]
    if len(uploads) < _MIN_RECURRENCE:
        return nothing
    uploads = uploads[np.argsort(ops.call[uploads.op], kind="stable")]
    calls = ops.call[uploads.op]
    launches_kernel = np.zeros(len(events.calls) + 1, bool)
    launches_kernel[ops.call[(ops.kind <= OpKind.GRAPH) & (ops.call >= 0)]] = True
    apart = np.logical_or.reduceat(launches_kernel, calls)[:-1]
    apart |= np.diff(events.calls.thread[calls]) != 0
    # A thread that only copies has no kernels to go by; there the same size recurs instead.
    largest = uploads.bytes[:-1] * 2 < uploads.bytes[1:]
    only_copies = [
        t for t in launcher.threads if not launches_kernel[events.calls.rows_of(t)].any()
    ]
    apart |= np.isin(events.calls.thread[calls[1:]], only_copies) & largest
    first = np.flatnonzero(np.append(True, apart))
    if len(first) < _MIN_RECURRENCE:
        return nothing
    size = np.add.reduceat(uploads.bytes, first)
    # Not the very largest, which may be the model's weights.
    large = np.sort(size)[min(len(size) - 2, int(0.9 * len(size)))]
    batch = (size >= _SHARE_OF_LARGE * large) & ((size >= _SCALAR_BYTES) | (size < 0))
    returning = np.logical_or.reduceat(_also_downloaded(copies, uploads.bytes), first)[batch]
    order = np.argsort(rows := uploads.op[first[batch]])
    return rows[order], returning[order]


def _also_downloaded(copies: Copies, size: Array) -> Array:
    """A buffer that goes down as often as up is state that the host works on, as a solver's is."""
    down = np.sort(copies.bytes[copies.direction == Direction.DEVICE_TO_HOST])
    downs, ups = (
        np.searchsorted(sizes, size, "right") - np.searchsorted(sizes, size)
        for sizes in (down, np.sort(size))
    )
    return np.asarray((size >= BULK_BYTES) & (downs >= _MIN_RECURRENCE) & (2 * downs >= ups))
