"""Where the GPU sat idle, and why."""

import numpy as np

from nsysan._analysis.causes.attribution import Attribution, Chunk
from nsysan._analysis.causes.blind_spots import cause_notices
from nsysan._analysis.causes.describe import describe_gaps
from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._base.intervals import Array
from nsysan._model.causes import Cause
from nsysan._results.measures import DeviceGaps, Gaps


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
