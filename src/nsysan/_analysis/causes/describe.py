"""Words for rows of the attribution's tables."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk, Pieces
from nsysan._base.intervals import Array
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Events
from nsysan._model.names import call_name
from nsysan._results.measures import Gap


def describe_gaps(attribution: Attribution, device: int, chunk: Chunk, rows: Array) -> list[Gap]:
    """Each gap by its costliest cause and, within that, the costliest call and range."""
    events, gaps, rows = attribution.events, chunk.gaps, np.sort(rows)
    chosen = np.zeros(len(gaps), bool)
    chosen[rows] = True
    pieces = chunk.all_pieces()
    pieces = pieces[chosen[pieces.gap]]
    pieces = pieces[_in_heaviest(pieces, pieces.cause)]
    call = np.append(attribution.states.call, NONE)[pieces.state]
    pieces = pieces[_in_heaviest(pieces, call)]
    pieces = pieces[np.lexsort([pieces.start - pieces.end, pieces.gap])]
    pieces = pieces[np.unique(pieces.gap, return_index=True)[1]]
    triggers = attribution.triggers(device, chunk, rows)[0].tolist()
    described = []
    for row, code, at, trigger in zip(
        rows.tolist(), pieces.cause.tolist(), pieces.state.tolist(), triggers, strict=True
    ):
        cause, states = Cause(code), attribution.states
        name = states.call[at] if at >= 0 else NONE
        if name == NONE and cause == Cause.LAUNCH_OVERHEAD and gaps.op[row] >= 0:
            name = events.calls.name[events.ops.call[gaps.op[row]]]
        is_input = cause == Cause.INPUT_PIPELINE
        blamed = at >= 0
        marks = [states.input[at] if is_input else states.mark[at]] if blamed else []
        if blamed and trigger >= 0 and not is_input:
            marks.append(attribution.drains.mark[trigger])
        described.append(
            Gap(
                start_ns=int(gaps.start[row]),
                duration_ns=int(gaps.end[row] - gaps.start[row]),
                cause=cause.id,
                call=call_text(events, name),
                range=range_text(events, states.range[at]) if blamed else None,
                trigger=trigger_text(attribution, trigger) if blamed else None,
                thread=events.thread_label(states.thread[at]) if blamed else None,
                mechanism=Cause(states.cause[at]).id if is_input else None,
                inferred=bool(is_input and states.input[at] == NONE),
                location=next(filter(None, (location(events, mark) for mark in marks)), None),
            )
        )
    return described


def call_text(events: Events, name: int) -> str | None:
    return call_name(events.strings[name]) if name >= 0 else None


def range_text(events: Events, row: int) -> str | None:
    return events.strings[events.ranges.name[row]] if row >= 0 else None


def trigger_text(attribution: Attribution, drain: int) -> str | None:
    events = attribution.events
    return (
        call_text(events, events.calls.name[attribution.drains.call[drain]]) if drain >= 0 else None
    )


def location(events: Events, range_row: int) -> str | None:
    site = events.ranges.site[range_row] if range_row >= 0 else NONE
    return events.sites[site].location if site >= 0 else None


def _in_heaviest(pieces: Pieces, label: Array) -> Array:
    """Which pieces bear the label that takes most of their gap."""
    if not len(pieces):
        return np.zeros(0, bool)
    groups, group = np.unique(pieces.gap << 32 | (label.astype(np.int64) + 1), return_inverse=True)
    order = np.lexsort([-np.bincount(group, pieces.end - pieces.start), groups >> 32])
    winners = order[np.unique(groups[order] >> 32, return_index=True)[1]]
    return np.isin(group, winners)
