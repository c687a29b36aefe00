"""GPU time by kernel, and by kind of kernel."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.kernel_work import find_work
from nsysan._analysis.measure.launches import in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.intervals import sum_by
from nsysan._model.events import OpKind
from nsysan._model.kernel_names import kernel_type, short_kernel_name
from nsysan._model.kernels import KIND_OF, Work
from nsysan._results.measures import Compute, Kernel, Kernels


class Use(NamedTuple):
    """The launches of one kernel, on one device, for one kind of work."""

    device: int
    name: str
    work: Work
    launches: int
    total_ns: int


def find_kernels(scope: Scope) -> Kernels:
    uses = find_uses(scope, scope.devices)
    return Kernels(scope.info, scope.window, scope_notices(scope), by_kernel(uses), by_kind(uses))


def kernel_totals(scope: Scope, devices: list[int]) -> list[Kernel]:
    return by_kernel(find_uses(scope, devices))


def find_uses(scope: Scope, devices: list[int]) -> list[Use]:
    """Inside the window, the costliest first."""
    events = scope.events
    total: Counter[tuple[int, int]] = Counter()
    count: Counter[tuple[int, int]] = Counter()
    for device in devices:
        start, end = scope.span(device)
        for ops in in_chunks(events.ops[scope.activity[device].rows]):
            length = np.minimum(ops.end, end) - np.maximum(ops.start, start)
            keep = (length > 0) & (ops.kind <= OpKind.COLLECTIVE)
            if not keep.any():
                continue
            names = np.flatnonzero(np.bincount(ops.name[keep]))
            place = np.zeros(len(events.strings), np.int64)
            place[names] = np.arange(len(names))
            key = place[ops.name[keep]] * len(Work) + find_work(events, ops)[0][keep]
            launches = np.bincount(key)
            time = sum_by(key, length[keep], len(launches))
            for at in np.flatnonzero(launches).tolist():
                use = device, int(names[at // len(Work)]) * len(Work) + at % len(Work)
                total[use] += int(time[at])
                count[use] += int(launches[at])
    return [
        Use(device, events.strings[key // len(Work)], Work(key % len(Work)), count[device, key], ns)
        for (device, key), ns in total.most_common()
    ]


def by_kernel(uses: list[Use]) -> list[Kernel]:
    """The costliest first. A kernel has the kind of work that it spends the most time on."""
    groups: dict[str, list[Use]] = {}
    for use in uses:
        groups.setdefault(use.name, []).append(use)
    kernels = []
    for name, own in groups.items():
        count, ns = _totals(own)
        kernels.append(Kernel(name, short_kernel_name(name), count, ns, *_type(own[0])))
    return sorted(kernels, key=lambda kernel: -kernel.total_ns)


def by_kind(uses: list[Use]) -> list[Compute]:
    groups: dict[tuple[str, str | None, bool | None], list[Use]] = {}
    for use in uses:
        if use.work != Work.COMMUNICATION:
            groups.setdefault(_type(use), []).append(use)
    totals = {key: _totals(own) for key, own in groups.items()}
    whole = sum(ns for _, ns in totals.values())
    rows = [Compute(*key, count, ns, ns / whole) for key, (count, ns) in totals.items()]
    return sorted(rows, key=lambda row: -row.total_ns)


def _type(use: Use) -> tuple[str, str | None, bool | None]:
    found = kernel_type(use.name)
    return KIND_OF[use.work].id, found.precision.id, found.tensor_cores


def _totals(uses: list[Use]) -> tuple[int, int]:
    return sum(use.launches for use in uses), sum(use.total_ns for use in uses)


def by_short_name(kernels: Iterable[Kernel]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for kernel in kernels:
        totals[kernel.short_name] += kernel.total_ns
    return totals
