"""What holds an edited chain back: `compute`, or the id of a finding."""

from collections import Counter

import numpy as np

from nsysan._analysis.findings.ownership import Owner
from nsysan._analysis.replay.chain import Chain, Mode, Part, Spent

_NEGLIGIBLE = 0.03
_OWNERS = {
    Spent.INPUT: Owner.INPUT_PIPELINE,
    Spent.RELEASE: Owner.BLOCKING_H2D_COPY,
    Spent.IO: Owner.BLOCKING_IO,
    Spent.WORK: Owner.HOST_BOUND,
    Spent.ALLOC: Owner.ALLOCATOR_CHURN,
    Spent.DISPATCH: Owner.LAUNCH_BOUND,
}


def find_bottleneck(chain: Chain, step_ns: float) -> str:
    rows, total = chain.rows, step_ns * chain.steps
    computing = chain.where(Part.KERNEL, Part.GRAPH, Part.DEVICE_COPY)
    exposed = np.isin(rows.stream, rows.stream[computing]) * rows.duration
    up, down = chain.where(Part.BATCH, Part.UPLOAD), chain.where(Part.DOWNLOAD)
    lost: Counter[Owner] = Counter()
    lost[Owner.BLOCKING_H2D_COPY] = exposed[up & rows.pageable].sum()
    lost[Owner.BLOCKING_D2H_COPY] = exposed[down & rows.pageable].sum()
    lost[Owner.UNOVERLAPPED_COPY] = exposed[(up | down) & ~rows.pageable].sum()
    lost[Owner.BLOCKING_IO] = exposed[chain.where(Part.SAVE)].sum()
    idle = total - (rows.duration + rows.spacing)[computing].sum() - lost.total()

    host = rows.host.sum(axis=0)
    spent = max(_OWNERS, key=lambda each: host[each])
    owner = _OWNERS[spent]
    waits = rows.mode != Mode.FREE_RUNNING
    if spent in (Spent.WORK, Spent.DISPATCH) and host.sum() < 0.9 * total:
        # The host has time to spare, so something stops it from running ahead.
        drains = [(Part.FREE, Owner.ALLOCATOR_CHURN), (Part.SYNC, Owner.HOST_SYNC)]
        drains += [(Part.DOWNLOAD, Owner.BLOCKING_D2H_COPY)]
        drains += [(Part.BATCH, Owner.BLOCKING_H2D_COPY), (Part.UPLOAD, Owner.BLOCKING_H2D_COPY)]
        owner = next((o for part, o in drains if (waits & chain.where(part)).any()), owner)
        if owner == _OWNERS[spent] and rows.duration[up | down].sum() > 0.9 * total:
            owner = Owner.UNOVERLAPPED_COPY
    lost[owner] += idle
    ((owner, ns),) = lost.most_common(1)
    return owner.id if ns >= _NEGLIGIBLE * total else "compute"
