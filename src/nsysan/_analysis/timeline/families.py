"""Ranges that are numbered as they go, such as `Batch 7`, as one row of a table."""

import re
from collections import defaultdict

from nsysan._results.measures import Range

_MEMBERS = 3


def fold_numbered(ranges: list[Range]) -> list[Range]:
    """A numbered name that recurs, such as `layer 2`, keeps its own row."""
    rows, families = [], defaultdict(list)
    for item in ranges:
        if item.count == 1:
            families[re.sub(r"\d+", "N", item.name)].append(item)
        else:
            rows.append(item)
    for name, members in families.items():
        if len(members) < _MEMBERS:
            rows += members
            continue
        sums = [
            sum(getattr(m, key) for m in members) for key in ("host_ns", "gpu_ns", "operations")
        ]
        crossing = any(member.cross_thread for member in members)
        rows.append(Range(name, len(members), sums[0], sums[1], sums[2], crossing))
    return sorted(rows, key=lambda row: (-row.gpu_ns, -row.host_ns))
