"""How a fix changes a replay, and the edits that several share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.replay.chain import Chain, Mode, Spent
from nsysan._analysis.replay.classify import segments
from nsysan._analysis.replay.scenarios import Scenario
from nsysan._base.arrays import Array

_CALL_NS = 15_000  # a copy that does not block
_FETCH_NS = 100_000  # taking a ready batch from the pin thread,
SHARED_FETCH_NS = 1_000_000  # or straight from a worker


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
    np.minimum(waited, _FETCH_NS if setting.pins else SHARED_FETCH_NS, out=waited)


def remove(chain: Chain, spent: Spent) -> bool:
    found = bool(chain.rows.host[:, spent].any())
    chain.rows.host[:, spent] = 0
    return found


def in_segments_of(chain: Chain, which: Array) -> Array:
    segment = segments(chain.rows.kind)
    return np.isin(segment, segment[which])


def unblock(chain: Chain, which: Array, setting: Setting) -> None:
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


def branch_off(chain: Chain, copies: Array) -> None:
    """Move copies to a new stream, each still after the work that came before it."""
    rows, side = chain.rows, chain.rows.stream.max() + 1
    for stream in np.unique(rows.stream[copies]).tolist():
        moved = np.flatnonzero(copies & (rows.stream == stream))
        staying = np.flatnonzero(~copies & (rows.stream == stream))
        if len(staying):
            before = np.append(staying[-1] - len(rows), staying)[np.searchsorted(staying, moved)]
            chain.add_waits(moved, moved - before)
    rows.stream[copies] = side


@dataclass(frozen=True, eq=False, kw_only=True)
class Modelled:
    """What the replay needs to know of a fix."""

    id: str
    #: Returns whether it found anything to change. None: the fix is not predicted.
    edit: Callable[[Chain, Setting], bool] | None = None
    order: int = 0  # of editing: loading, then copies, then removals, then launches
    moot: str = ""  # why it may find nothing to change
    assumes: str | None = None
    adds_workers: bool = False
    pins_batches: bool = False
    uses_pinned_rate: bool = False
    #: By factors whose errors owe nothing to those of any other fix.
    shortens_kernels: bool = False


def in_order(fixes: Iterable[Modelled]) -> list[Modelled]:
    return sorted(fixes, key=lambda fix: (fix.order, fix.id))
