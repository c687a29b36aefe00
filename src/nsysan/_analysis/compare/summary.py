"""What a comparison keeps of one trace."""

import re
from dataclasses import dataclass

import numpy as np

from nsysan._analysis.diagnose.diagnosis import diagnose
from nsysan._analysis.diagnose.findings import Findings
from nsysan._analysis.measure.kernels import by_kernel, by_kind, find_uses
from nsysan._analysis.measure.overlap import device_overlap
from nsysan._analysis.measure.probe import peak_bytes
from nsysan._analysis.replay.forecaster import Forecaster, Refusal
from nsysan._model.names import GRAPH_LAUNCH_CALL, SYNC_CALL
from nsysan._results.diagnosis import DeviceDiagnosis, Diagnosis
from nsysan._results.measures import Compute, Kernel


@dataclass(frozen=True)
class RunSummary:
    """Figures are those of the device that sets the pace, over its window."""

    diagnosis: Diagnosis  # without a plan
    device: DeviceDiagnosis
    steps: float | None  # in the window; a window that cuts steps holds a fraction
    step_error: float  # the standard error of the mean step, as a share of it
    kernels: list[Kernel]
    compute: list[Compute]
    launches: int
    memcpy_ns: int
    memcpy_hidden_ns: int
    syncs: int
    graph_replays: int
    peak_bytes: int | None
    forecaster: Forecaster | Refusal

    @property
    def fingerprint(self) -> object:
        """No two recordings agree on these to the nanosecond."""
        budget = self.device.compute_ns, self.device.copy_ns, self.device.idle_ns
        return self.diagnosis.window, budget, self.device.name, self.launches

    @property
    def rate(self) -> float | None:
        return self.diagnosis.trace.steps_per_s


def summarise(found: Findings, forecaster: Forecaster | Refusal) -> RunSummary:
    scope, diagnosis = found.scope, diagnose(found)
    main, series = scope.main_device, scope.steps
    device = diagnosis.devices[scope.devices.index(main)]
    uses = find_uses(scope, [main])
    kernels = by_kernel(uses)
    steps, error = None, 0.0
    if series:
        steps = device.step_count or series.rate * device.total_ns / 1e9
        period = found.period or 1
        lengths = np.diff(series.edges[::period])
        if len(lengths) > 1:
            error = float(lengths.std(ddof=1) / lengths.mean() / np.sqrt(len(lengths)))
    overlap = device_overlap(scope, main)
    calls, window = scope.events.calls, scope.window

    def count(pattern: re.Pattern[str]) -> int:
        starts = calls.start[scope.events.names_where(pattern.match)[calls.name]]
        return int(np.count_nonzero((starts >= window.start_ns) & (starts < window.end_ns)))

    return RunSummary(
        diagnosis,
        device,
        steps,
        error,
        kernels,
        by_kind(uses),
        sum(kernel.count for kernel in kernels),
        overlap.memcpy_ns,
        overlap.memcpy_hidden_ns,
        count(SYNC_CALL),
        count(GRAPH_LAUNCH_CALL),
        peak_bytes(scope),
        forecaster,
    )
