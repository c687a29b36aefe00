"""GPU time by kernel."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.launches import in_chunks
from nsysan._analysis.measure.scope import Scope
from nsysan._base.intervals import sum_by
from nsysan._model.events import OpKind
from nsysan._model.names import short_kernel_name
from nsysan._results.measures import Kernel, Kernels


def find_kernels(scope: Scope) -> Kernels:
    return Kernels(
        scope.info, scope.window, scope_notices(scope), kernel_totals(scope, scope.devices)
    )


def kernel_totals(scope: Scope, devices: list[int]) -> list[Kernel]:
    """The costliest first."""
    strings = scope.events.strings
    total, count = np.zeros((2, len(strings)), np.int64)
    for device in devices:
        start, end = scope.span(device)
        for ops in in_chunks(scope.events.ops[scope.activity[device].rows]):
            length = np.minimum(ops.end, end) - np.maximum(ops.start, start)
            keep = (length > 0) & (ops.kind <= OpKind.COLLECTIVE)
            total += sum_by(ops.name[keep], length[keep], len(strings))
            count += np.bincount(ops.name[keep], minlength=len(strings))
    return [
        Kernel(strings[name], short_kernel_name(strings[name]), int(count[name]), int(total[name]))
        for name in np.argsort(-total, kind="stable")[: np.count_nonzero(count)].tolist()
    ]


def by_short_name(kernels: Iterable[Kernel]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for kernel in kernels:
        totals[kernel.short_name] += kernel.total_ns
    return totals
