"""GPU time by kernel."""

import numpy as np

from nsysan._analysis.blind_spots import study_notices
from nsysan._analysis.launches import in_chunks
from nsysan._analysis.study import Study
from nsysan._analysis.vocabulary import short_kernel_name
from nsysan._intervals import sum_by
from nsysan._model import OpKind
from nsysan._results.measures import Kernel, Kernels


def find_kernels(study: Study) -> Kernels:
    return Kernels(
        study.info, study.window, study_notices(study), kernel_totals(study, study.devices)
    )


def kernel_totals(study: Study, devices: list[int]) -> list[Kernel]:
    """The costliest first."""
    strings = study.events.strings
    total, count = np.zeros((2, len(strings)), np.int64)
    for device in devices:
        start, end = study.span(device)
        for ops in in_chunks(study.events.ops[study.activity[device].rows]):
            length = np.minimum(ops.end, end) - np.maximum(ops.start, start)
            keep = (length > 0) & (ops.kind <= OpKind.COLLECTIVE)
            total += sum_by(ops.name[keep], length[keep], len(strings))
            count += np.bincount(ops.name[keep], minlength=len(strings))
    return [
        Kernel(strings[name], short_kernel_name(strings[name]), int(count[name]), int(total[name]))
        for name in np.argsort(-total, kind="stable")[: np.count_nonzero(count)].tolist()
    ]
