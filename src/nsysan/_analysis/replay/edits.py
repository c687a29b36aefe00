"""Each fix as an edit of a chain. An edit says whether it found anything to change."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.replay.chain import Chain, Mode, RowKind, Spent
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.scenarios import Scenario
from nsysan._base.intervals import Array

_CALL_NS = 15_000  # a copy that does not block
_FETCH_NS = 100_000  # taking a ready batch from the pin thread,
_SHARED_FETCH_NS = 1_000_000  # or straight from a worker
_GRAPH_LAUNCH_NS = 50_000
_GRAPH_NODE_NS = 200


@dataclass(frozen=True)
class Setting:
    scenario: Scenario
    pinned_rate: float
    had_workers: bool
    has_workers: bool  # once the fixes are made
    pins: bool
    input_named: bool


def take_ready_batches(chain: Chain, setting: Setting) -> None:
    waited = chain.rows.host[:, Spent.INPUT]
    np.minimum(waited, _FETCH_NS if setting.pins else _SHARED_FETCH_NS, out=waited)


def _loader_workers(chain: Chain, setting: Setting) -> bool:
    rows = chain.rows
    if not (rows.host[:, Spent.INPUT] > _SHARED_FETCH_NS).any():
        return False
    take_ready_batches(chain, setting)
    if not setting.had_workers and not setting.pins:
        rows.duration[chain.where(RowKind.BATCH) & rows.pageable] *= setting.scenario.shared_copy
        rows.host[:, Spent.RELEASE] *= setting.scenario.shared_release
    return True


def _pinned_async_copy(chain: Chain, setting: Setting) -> bool:
    rows, uploads = chain.rows, chain.where(RowKind.BATCH, RowKind.UPLOAD)
    if not (uploads & (rows.pageable | (rows.mode != Mode.FREE_RUNNING))).any():
        return False
    if setting.has_workers:
        rows.host[:, Spent.RELEASE] *= _in_segments_of(chain, chain.where(RowKind.DOWNLOAD))
    else:
        pinning = uploads * rows.pageable * rows.duration * setting.scenario.pin_in_process
        rows.host[:, Spent.INPUT] += pinning
    _unblock(chain, uploads, setting)
    return True


def _copy_stream(chain: Chain, setting: Setting) -> bool:
    rows, segment = chain.rows, segments(chain.rows.kind)
    kernels = np.flatnonzero(chain.where(RowKind.KERNEL, RowKind.GRAPH))
    inline = np.isin(rows.stream, rows.stream[kernels])
    downloads = chain.where(RowKind.DOWNLOAD) & inline & ~rows.pageable
    _branch_off(chain, downloads)
    batch = np.flatnonzero(chain.where(RowKind.BATCH) & inline)
    if len(batch):
        # Where a step copied its own batch it now copies the next, and uses the one before.
        last = batch[np.append(np.diff(segment[batch]) > 0, True)]
        users = kernels[np.searchsorted(kernels, last).clip(max=len(kernels) - 1)]
        chain.add_waits(users, users - np.append(last[-1] - len(rows), last[:-1]))
        side = rows.stream.max() + 1
        rows.stream[batch] = side
        chain.drained[rows.kind[chain.drained[:, 0]] == RowKind.BATCH, 1] = side
    return bool(len(batch) or downloads.any())


def _async_d2h_copy(chain: Chain, setting: Setting) -> bool:
    rows, downloads = chain.rows, chain.where(RowKind.DOWNLOAD)
    if not (downloads & (rows.mode != Mode.FREE_RUNNING)).any():
        return False
    uploading = chain.where(RowKind.BATCH, RowKind.UPLOAD) & rows.pageable
    rows.host[:, Spent.RELEASE] *= _in_segments_of(chain, uploading)
    _unblock(chain, downloads, setting)
    _branch_off(chain, downloads & chain.launches)
    return True


def _remove_blocking_io(chain: Chain, setting: Setting) -> bool:
    found, saves = _remove(chain, Spent.IO), chain.where(RowKind.SAVE)
    if setting.scenario.snapshot:
        _unblock(chain, saves, setting)
    else:
        chain.drop(saves)
    return found


def _remove_sync(chain: Chain, setting: Setting) -> bool:
    syncs = chain.where(RowKind.SYNC)
    chain.drop(syncs)
    return bool(syncs.any())


def _remove_host_work(chain: Chain, setting: Setting) -> bool:
    return _remove(chain, Spent.WORK)


def _keep_allocator_cache(chain: Chain, setting: Setting) -> bool:
    frees = chain.where(RowKind.FREE)
    chain.drop(frees)
    return _remove(chain, Spent.ALLOC) or bool(frees.any())


def _cuda_graph(chain: Chain, setting: Setting) -> bool:
    rows = chain.rows
    nodes = chain.where(RowKind.KERNEL, RowKind.DEVICE_COPY) & (rows.host.sum(axis=1) > 0)
    if not nodes.any():
        return False
    rows.host[nodes | ~chain.launches & chain.where(RowKind.OTHER), Spent.DISPATCH] = _GRAPH_NODE_NS
    rows.host[nodes, Spent.DISPATCH] += _GRAPH_LAUNCH_NS * chain.steps / nodes.sum()
    rows.spacing[nodes] = np.minimum(rows.spacing[nodes], setting.scenario.graph_spacing_ns)
    rows.host[nodes & (rows.host[:, Spent.WORK] < setting.scenario.graph_skips_ns), Spent.WORK] = 0
    brief = rows.host[:, Spent.INPUT] < setting.scenario.graph_skips_ns
    if not (setting.input_named or setting.scenario.graph_keeps_inferred_input):
        rows.host[brief, Spent.INPUT] = 0
    return True


def _remove(chain: Chain, spent: Spent) -> bool:
    found = bool(chain.rows.host[:, spent].any())
    chain.rows.host[:, spent] = 0
    return found


def _in_segments_of(chain: Chain, which: Array) -> Array:
    segment = segments(chain.rows.kind)
    return np.isin(segment, segment[which])


def _unblock(chain: Chain, which: Array, setting: Setting) -> None:
    """Make copies pinned and asynchronous, and drop the syncs that completed them."""
    rows, copies = chain.rows, which & chain.launches
    chain.drop(which & ~copies)
    slow = copies & rows.pageable & (rows.bytes > 0)
    pinned = np.minimum(rows.duration, rows.bytes / setting.pinned_rate + chain.usual_spacing)
    rows.duration[slow], rows.pageable[copies] = pinned[slow], False
    held = copies & (rows.mode == Mode.HELD)
    rows.mode[held], rows.tail[held] = Mode.FREE_RUNNING, 0
    rows.spacing[held], rows.latency[held] = chain.usual_spacing, chain.usual_latency
    rows.host[held, Spent.DISPATCH] += _CALL_NS


def _branch_off(chain: Chain, copies: Array) -> None:
    """Move copies to a new stream, each still after the work that came before it."""
    rows, side = chain.rows, chain.rows.stream.max() + 1
    for stream in np.unique(rows.stream[copies]).tolist():
        moved = np.flatnonzero(copies & (rows.stream == stream))
        staying = np.flatnonzero(~copies & (rows.stream == stream))
        if len(staying):
            before = np.append(staying[-1] - len(rows), staying)[np.searchsorted(staying, moved)]
            chain.add_waits(moved, moved - before)
    rows.stream[copies] = side


# In the order of application.
EDITS: dict[str, Callable[[Chain, Setting], bool]] = {
    "loader_workers": _loader_workers,
    "pinned_async_copy": _pinned_async_copy,
    "async_d2h_copy": _async_d2h_copy,
    "copy_stream": _copy_stream,
    "remove_blocking_io": _remove_blocking_io,
    "remove_sync": _remove_sync,
    "remove_host_work": _remove_host_work,
    "keep_allocator_cache": _keep_allocator_cache,
    "cuda_graph": _cuda_graph,
}
