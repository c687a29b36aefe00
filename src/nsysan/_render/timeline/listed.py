"""What a table lists is on the timeline, however little of a large trace that keeps."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nsysan._base.intervals import Intervals
from nsysan._model.events import NONE, Events, HostRanges, Ops
from nsysan._model.kernel_names import short_kernel_name
from nsysan._render.timeline.downsample import CHUNK, touching
from nsysan._render.timeline.model import Extent


def folded(name: str) -> str:
    """`Batch 7` and `Batch 8` are listed as `Batch N`."""
    return re.sub(r"[0-9]+", "N", name)


def find_unseen(
    events: Events,
    tables: Sequence[Ops | HostRanges],
    listed: Collection[str],
    whole: Extent,
    detail: Intervals,
) -> list[Extent]:
    """One event for each listed name that has none in the detailed parts."""

    def aliases(name: int) -> set[str]:
        text = "" if name == NONE else events.strings[name]
        return {text, short_kernel_name(text), folded(text)}

    def chunks() -> Iterator[Ops | HostRanges]:
        return (table[at : at + CHUNK] for table in tables for at in range(0, len(table), CHUNK))

    missing, found = set(listed), []
    for part in chunks():
        seen = np.unique(part.name[touching(part.start, part.end, detail)])
        missing.difference_update(*map(aliases, seen.tolist()))
    for part in chunks() if missing else ():
        rows = np.flatnonzero((part.end > whole.start) & (part.start < whole.end))
        for row in rows[np.unique(part.name[rows], return_index=True)[1]].tolist():
            if own := missing & aliases(part.name[row]):
                missing -= own
                found.append(Extent(None, max(int(part.start[row]), whole.start), part.end[row]))
    return found
