"""Where the GPU sat idle, and why."""

from collections.abc import Sequence

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk, Pieces
from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._base.arrays import Array
from nsysan._base.units import percent
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Events, Notice
from nsysan._results.diagnosis import DeviceDiagnosis
from nsysan._results.measures import DeviceGaps, Gap, Gaps

_WORTH_SAYING = 0.01


def find_gaps(attribution: Attribution, top: int) -> Gaps:
    scope = attribution.scope
    devices = [_device_gaps(attribution, device, top) for device in scope.devices]
    warnings = scope_notices(scope) + cause_notices(attribution, devices)
    return Gaps(scope.info, scope.window, warnings, devices)


def _device_gaps(attribution: Attribution, device: int, top: int) -> DeviceGaps:
    def digest(chunk: Chunk) -> tuple[Array, int, Array, Array]:
        length = chunk.gaps.end - chunk.gaps.start
        rows = _longest(length, top)
        return chunk.totals(), len(length), chunk.gaps.start[rows], length[rows]

    totals, counts, starts, lengths = zip(*attribution.map(device, digest), strict=True)
    # Only now is it known which gaps are worth describing, and most chunks hold none of them.
    wanted = np.sort(np.concatenate(starts)[_longest(np.concatenate(lengths), top)])
    gaps = []
    for start, end in attribution.chunk_spans(device):
        if (own := wanted[(wanted >= start) & (wanted < end)]).size:
            chunk = attribution.chunk(device, start, end)
            rows = np.searchsorted(chunk.gaps.start, own)
            gaps += describe_gaps(attribution, device, chunk, rows)
    return DeviceGaps(
        **vars(attribution.scope.budget(device)),
        causes=causes_by_id(np.sum(totals, axis=0)),
        gap_count=sum(counts),
        gaps=sorted(gaps, key=lambda gap: (-gap.duration_ns, gap.start_ns)),
    )


def causes_by_id(totals: Array) -> dict[str, int]:
    order = np.argsort(-totals, kind="stable").tolist()
    return {Cause(code).id: int(totals[code]) for code in order if totals[code]}


def _longest(length: Array, count: int) -> Array:
    """Rows of the longest, in their own order. Of equals, the earlier."""
    if len(length) <= count:
        return np.arange(len(length))
    if not count:
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(length >= np.partition(length, -count)[-count])
    return np.sort(rows[np.argsort(-length[rows], kind="stable")[:count]])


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
                call=events.call_text(name),
                range=range_text(events, states.range[at]) if blamed else None,
                trigger=trigger_text(attribution, trigger) if blamed else None,
                thread=events.thread_label(states.thread[at]) if blamed else None,
                mechanism=Cause(states.cause[at]).id if is_input else None,
                inferred=bool(is_input and states.input[at] == NONE),
                location=next(filter(None, (location(events, mark) for mark in marks)), None),
            )
        )
    return described


def range_text(events: Events, row: int) -> str | None:
    return events.strings[events.ranges.name[row]] if row >= 0 else None


def trigger_text(attribution: Attribution, drain: int) -> str | None:
    events = attribution.events
    return (
        events.call_text(events.calls.name[attribution.drains.call[drain]]) if drain >= 0 else None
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


def cause_notices(
    attribution: Attribution, devices: Sequence[DeviceGaps | DeviceDiagnosis]
) -> list[Notice]:
    """For the commands that name causes."""
    capture, notices = attribution.events.capture, []

    def share(cause: str) -> float:
        return max(d.causes.get(cause, 0) / max(d.total_ns, 1) for d in devices)

    if not capture.has_os_calls:
        how = capture.profiler.how_to_add_os_calls
        message = (
            f"The trace has no OS calls, so sleeps, I/O, waits and munmap read as CPU work. {how}"
        )
        notices.append(Notice("no_os_calls", message))
    if share("unknown") >= _WORTH_SAYING:
        message = (
            f"For {percent(share('unknown'))} of the window, the launch of the next operation was "
            "not recorded. Record with `nsysan profile`, or export all tables."
        )
        notices.append(Notice("unknown_launches", message))
    if share("cuda_init") >= _WORTH_SAYING:
        message = (
            f"Loading modules and libraries takes {percent(share('cuda_init'))} of the window, so "
            "the job is still warming up. Capture later: `nsysan profile --warmup N`."
        )
        notices.append(Notice("warming_up", message))
    if share("profiler_overhead") >= _WORTH_SAYING:
        message = (
            f"The profiler itself holds the GPU up for {percent(share('profiler_overhead'))} of "
            "the window. Capture more steps, so that its start-up weighs less."
        )
        notices.append(Notice("profiler_overhead", message))
    pattern = attribution.scope.options.input_name
    if pattern is not None and not (attribution.states.input >= 0).any():
        message = (
            f"No range of a launching thread matches --input-name {pattern}, so none is input."
        )
        notices.append(Notice("input_name_unmatched", message))
    return notices
