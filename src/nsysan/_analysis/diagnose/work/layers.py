"""Kernel time by the ranges of the hook that launched it: modules, passes and the optimizer."""

from collections import defaultdict

import numpy as np

from nsysan._analysis.measure.launches import in_chunks
from nsysan._analysis.measure.probe import main_launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import sum_by
from nsysan._capture.hook.probe.record import Probe
from nsysan._model.events import HostRanges, OpKind, Role
from nsysan._results.work import Generation, ModuleTime, ParameterTime

_OF_MODULES = (Role.MODULE_FORWARD, Role.MODULE_BACKWARD, Role.MODULE_RECOMPUTE)
_DEEPEST = 16


def find_modules(scope: Scope, probe: Probe) -> list[ModuleTime] | None:
    """As a tree: each is followed by those inside it, the costliest first."""
    if "modules" in probe.unknown:
        return None
    ranges, kernel_ns, _ = _launched_in(scope, *_OF_MODULES)
    times: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0, 0])
    for row in np.flatnonzero(kernel_ns).tolist():
        path = scope.events.strings[ranges.name[row]].split(".")[:_DEEPEST]
        for depth in range(len(path)):
            times[tuple(path[: depth + 1])][ranges.role[row] - _OF_MODULES[0]] += int(
                kernel_ns[row]
            )

    def place(path: tuple[str, ...]) -> list[tuple[int, str]]:
        return [(-sum(times[path[: depth + 1]]), part) for depth, part in enumerate(path)]

    return [
        ModuleTime(name := ".".join(path), probe.repeats.get(name), *times[path])
        for path in sorted(times, key=place)
    ] or None


def optimizer_time(scope: Scope) -> int:
    """Of a step; 0 if no update is marked."""
    if not scope.steps:
        return 0
    ranges, kernel_ns, _ = _launched_in(scope, Role.OPTIMIZER)
    first, last = scope.steps.host_edges[[0, -1]]
    return int(kernel_ns[(ranges.start >= first) & (ranges.start < last)].sum()) // len(scope.steps)


def find_parameters(scope: Scope, probe: Probe) -> list[ParameterTime] | None:
    """One kernel updates many of them, and takes as long for each element."""
    if not (
        (whole := sum(each.elements for each in probe.trained)) and (ns := optimizer_time(scope))
    ):
        return None
    return [ParameterTime(name, size, ns * size // whole) for name, size, _ in probe.trained]


def find_generation(scope: Scope) -> Generation | None:
    ranges, kernel_ns, done = _launched_in(scope, Role.PREFILL, Role.DECODE)
    decodes = ranges.role == Role.DECODE
    prompts = np.flatnonzero(~decodes[:-1] & decodes[1:])
    later = np.flatnonzero(decodes[1:]) + 1
    if not (len(prompts) and kernel_ns[prompts].any()):
        return None
    return Generation(  # Medians, since a program without steps has its cold start among these.
        first_token_ns=int(np.median((done - ranges.start)[prompts])),
        next_token_ns=int(np.median(done[later] - done[later - 1])),
        prefill_ns=int(np.median(kernel_ns[prompts])),
        decode_ns=int(kernel_ns[later].sum()) // len(prompts),
        new_tokens=1 + len(later) / len(prompts),
    )


def _launched_in(scope: Scope, *roles: Role) -> tuple[HostRanges, Array, Array]:
    """Ranges that do not overlap, in order; their kernel time; and when all of that was done."""
    events, launcher = scope.events, main_launcher(scope)
    ranges = events.ranges[np.isin(events.ranges.role, roles)]
    ranges = ranges[np.isin(ranges.thread, events.threads_of(launcher.process))]
    ranges = ranges[np.argsort(ranges.start, kind="stable")]
    kernel_ns, done = np.zeros(len(ranges), np.int64), ranges.end.copy()
    for ops in in_chunks(events.ops, launcher) if len(ranges) else ():
        ops = ops[(ops.kind <= OpKind.GRAPH) & (ops.call >= 0)]
        launched = events.calls.start[ops.call]
        row = np.searchsorted(ranges.start, launched, "right") - 1
        inside = (row >= 0) & (launched < ranges.end[row])
        kernel_ns += sum_by(row[inside], (ops.end - ops.start)[inside], len(ranges))
        np.maximum.at(done, row[inside], ops.end[inside])
    return ranges, kernel_ns, done
