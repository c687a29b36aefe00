"""Excerpt a chain, deriving every wait from stream order, events, syncs, engines and the queue."""

from collections import defaultdict
from typing import TypeAlias

import numpy as np

from nsysan._analysis.replay.chain import Chain, Mode, RowKind
from nsysan._base.arrays import Array
from nsysan._model.events import NONE
from nsysan._model.thresholds import BULK_BYTES

_LONGEST_BLOCK = 32  # the grain at which a full queue holds the host
_WARM_PASSES = 2
_TIMED_PASSES = 2

_Block: TypeAlias = tuple[float, int, int, float, float, float, int, float, int, float]
_Groups: TypeAlias = dict[int, list[int]]


def replay_error(chain: Chain) -> float:
    """One pass from the recorded state, against the recording."""
    (last_kernel, _), *_ = _run(chain, 1, chain.rows.floor)
    return (last_kernel - chain.head_start_ns) / chain.measured_ns - 1


def step_time(chain: Chain) -> float:
    """Nanoseconds a step in the steady state, where the run follows itself."""
    passes = _run(chain, _WARM_PASSES + _TIMED_PASSES, np.zeros(len(chain.rows)))
    return (passes[-1][1] - passes[_WARM_PASSES - 1][1]) / _TIMED_PASSES / chain.steps


def _run(chain: Chain, passes: int, floor: Array) -> list[tuple[float, float]]:
    """For each pass, when its last row ended and when all of it had."""
    blocks, waits, drains = _blocks(chain, floor)
    ready: defaultdict[int, float] = defaultdict(float)
    engines: defaultdict[int, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    done: list[float] = []
    ends, now, end = [], 0.0, 0.0
    waiting, held = int(Mode.WAITING), int(Mode.HELD)
    # This loop is most of a plan's time. Comparisons are four times as quick as `max`.
    for _ in range(passes):
        for number, block in enumerate(blocks):
            host, mode, stream, queued, launched, tail, engine, length, room, since = block
            now += host
            if 0 < room <= len(done) and done[-room] > now:
                now = done[-room]
            if number in waits:
                for back in waits[number]:
                    since = max(since, done[-back]) if back <= len(done) else since
            if mode == waiting:
                now = max(now, since, *(ready[each] for each in drains.get(number, ()))) + tail
            end = 0.0
            if stream != NONE:
                end = (since if since > (free := ready[stream]) else free) + queued
                if now + launched > end:
                    end = now + launched
                if engine:
                    taken, freed = engines[engine]
                    end = freed + length if taken < end and end - length < freed else end
                    engines[engine] = end - length, end
                ready[stream] = end
                if mode == held:
                    now = max(now, end + tail)
            done.append(end)
        ends.append((end, max(now, *ready.values())))
    return ends


def _blocks(chain: Chain, floor: Array) -> tuple[list[_Block], _Groups, _Groups]:
    """Fold plain launches on one stream into blocks, so that the loop above has little to do.

    A block ends at the later of `queued` after its stream is ready and `launched` after the
    host has made its last launch. That is exact.
    """
    rows, size = chain.rows, len(chain.rows)
    bulk = rows.bytes >= BULK_BYTES
    engine = bulk * (
        chain.where(RowKind.BATCH, RowKind.UPLOAD) + 2 * chain.where(RowKind.DOWNLOAD, RowKind.SAVE)
    )
    waiting, target = chain.after[:, 0], chain.after[:, 0] - chain.after[:, 1]
    alone = (rows.mode != Mode.FREE_RUNNING) | (engine > 0) | (floor > 0)
    alone[waiting] = alone[target % size] = True
    opens = alone | np.roll(alone, 1) | (rows.stream != np.roll(rows.stream, 1))
    opens[::_LONGEST_BLOCK] = True
    first, block = np.flatnonzero(opens), np.cumsum(opens) - 1
    last = np.append(first[1:], size) - 1

    host, work = np.cumsum(sum(rows.host.T)), np.cumsum(rows.spacing + rows.duration)
    to_end = rows.latency + rows.duration + (work[last][block] - work) - (host[last][block] - host)
    count = np.cumsum(chain.launches)[last]
    laps, within = np.divmod(count - chain.queue_depth, max(int(count[-1]), 1))
    # The last block that must have left the queue, counted back from each.
    room = np.arange(len(first)) - (np.searchsorted(count, within, "right") - 1) - laps * len(first)
    columns = [
        np.diff(host[last], prepend=0),
        rows.mode[first],
        rows.stream[first],
        np.diff(work[last], prepend=0),
        np.maximum.reduceat(to_end, first),
        rows.tail[first],
        engine[first],
        rows.duration[first],
        room,
        floor[first],
    ]
    back = block[waiting] - block[target % size] - target // size * len(first)
    return (
        list(zip(*(column.tolist() for column in columns), strict=True)),
        _grouped(block[waiting], back),
        _grouped(block[chain.drained[:, 0]], chain.drained[:, 1]),
    )


def _grouped(keys: Array, values: Array) -> _Groups:
    groups = defaultdict(list)
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        groups[key].append(value)
    return groups
