"""What a job is and does already, so that advice speaks of this job."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.causes.loader import WORKER_SLOWDOWN, Loader, find_loader, workers_needed
from nsysan._analysis.ledger.ledger import Ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.program import ProgramKind
from nsysan._analysis.ledger.python import Function, functions, phases
from nsysan._analysis.measure.launches import launch_times
from nsysan._analysis.measure.overlap import copies_in_window
from nsysan._analysis.measure.steps.timing import StepSeries
from nsysan._base.arrays import Array
from nsysan._base.intervals import LATEST
from nsysan._model.events import Direction, Events, Memory, OpKind, Role, Site
from nsysan._model.kernel_names import short_kernel_name
from nsysan._model.names import FORK_CALLS, GRAPH_LAUNCH_CALL

_SMALL_BYTES = 1024  # on average: values, not a batch
_MANY = 10  # a step
_WEIGHT_BYTES = 2**20
_BURSTS_OF_WEIGHTS = 3  # for each batch
_MOST_MICRO_BATCHES = 32
_INSIDE = 0.05  # of a step's launches, on each side
_RESTARTING = 0.7  # of the time lost to input
_LOSS_SCALING = re.compile("amp_update_scale|non_finite_check")
_ADAM = re.compile("LerpFunctor|lerp_scalar_kernel")  # its running mean of the gradients


@dataclass(frozen=True)
class Uploads:
    """Copies to the GPU. Figures are for a step or, without steps, for the window."""

    count: float
    bytes: float | None
    pinned: bool
    kind: Literal["batch", "weights", "value", "values", "unknown"]

    @property
    def each(self) -> float | None:
        return self.bytes and self.bytes / self.count


@dataclass(frozen=True)
class JobSetup:
    program: ProgramKind
    stepped: bool
    loader: Loader | None
    workers_needed: int | None
    cores: int | None
    restarts_workers: bool
    batches: float | None  # fetched in a step
    in_workers: list[Function]  # with `ns` as a count of samples
    worker_phases: Counter[str]
    uploads: Uploads | None
    blocking_uploads: Uploads | None
    uses_graphs: bool
    scales_loss: bool
    unfused_adam: bool
    collective: str | None  # the one with the most exposed time
    compute_ns: int
    drains_inside: set[Drain]  # between a step's kernels, where they forbid a graph

    @property
    def communicates(self) -> bool:
        return self.collective is not None

    @property
    def workers_to_use(self) -> int | None:
        return self.workers_needed and min(self.workers_needed, self.cores or self.workers_needed)

    @property
    def loader_site(self) -> Site | None:
        return self.loader.site if self.loader else None

    @property
    def has_dataloader(self) -> bool:
        known = self.restarts_workers or bool(self.loader and self.loader.is_dataloader)
        return self.program.is_pytorch and known

    @property
    def samples(self) -> float | None:
        """In a step."""
        size = self.loader_site and self.loader_site.batch_size
        return size * self.batches if size and self.batches else None


def find_setup(
    attribution: Attribution, device: int, ledger: Ledger, program: ProgramKind
) -> JobSetup:
    scope, events = attribution.scope, attribution.events
    steps = scope.steps_on(device)
    launcher = (
        steps.launcher if steps else max(scope.launchers_on(device), key=lambda each: each.op_count)
    )
    loader, needed = find_loader(attribution, launcher), None
    if loader and steps and (compute := scope.activity[device].budget(*steps.span).compute_ns):
        # Batches need come no faster than their kernels can be launched.
        target = compute + ledger.cost(Owner.LAUNCH_BOUND) * bool(scope.step_count(device))
        if not loader.has_workers:
            loading = loader.busy.clip(int(steps.host_edges[0]), int(steps.host_edges[-1])).total
            needed = workers_needed(WORKER_SLOWDOWN[1] * loading, target, 0)
        elif loader.workers:
            elapsed = steps.span[1] - steps.span[0]
            needed = workers_needed(loader.workers * elapsed, target, loader.workers)

    copies = copies_in_window(scope, device)
    rows = np.searchsorted(
        events.copies.op, copies.op[copies.direction == Direction.HOST_TO_DEVICE]
    )
    holding = np.isin(rows, attribution.drains.copy) | (
        events.copies.memory[rows] == Memory.PAGEABLE
    )
    batches = _batches(events, steps) if steps else None
    # Offloaded weights are matched by gradients that come back. Micro-batches are not.
    sent_back = events.copies.bytes[events.copies.direction == Direction.DEVICE_TO_HOST].sum()
    accumulates = program.training and 2 * sent_back < events.copies.bytes[rows].sum()
    most = batches or (_MOST_MICRO_BATCHES / _BURSTS_OF_WEIGHTS if accumulates else 1)
    count = (
        len(steps) * scope.budget(device).total_ns / (steps.span[1] - steps.span[0])
        if steps
        else None
    )
    graph_launch, facts = events.names_where(GRAPH_LAUNCH_CALL.match), program.facts
    return JobSetup(
        program,
        steps is not None,
        loader,
        needed,
        cores=events.capture.cpu_cores,
        restarts_workers=bool(
            loader and loader.has_workers and _restarts(attribution, steps, ledger)
        ),
        batches=batches,
        in_workers=functions(events, events.worker_samples, sum(events.worker_samples.values()))[
            :3
        ],
        worker_phases=phases(events, events.worker_samples),
        uploads=_uploads(events, rows, count, most),
        blocking_uploads=_uploads(events, rows[holding], count, most),
        uses_graphs=bool(graph_launch.any() or (events.ops.kind == OpKind.GRAPH).any()),
        scales_loss=facts.scales_loss if facts else _shows(events, _LOSS_SCALING),
        unfused_adam=any(each.can_fuse and "Adam" in each.kind for each in facts.optimizers)
        if facts
        else _shows(events, _ADAM),
        collective=_top_collective(attribution, device),
        compute_ns=scope.budget(device).compute_ns,
        drains_inside=_drains_inside(attribution, steps) if steps else set(),
    )


def _top_collective(attribution: Attribution, device: int) -> str | None:
    events, activity = attribution.events, attribution.scope.activity[device]
    if not len(activity.collectives):
        return None
    ops = events.ops[activity.rows]
    ops = ops[ops.kind == OpKind.COLLECTIVE]
    exposed = activity.communication.clip(*attribution.scope.span(device)).within(
        ops.start, ops.end
    )
    return short_kernel_name(events.strings[int(np.bincount(ops.name, exposed + 1).argmax())])


def _shows(events: Events, kernel: re.Pattern[str]) -> bool:
    return bool(events.names_where(kernel.search).any())


def _batches(events: Events, steps: StepSeries) -> float | None:
    """The median, since the start and the end of an epoch are fetches too."""
    fetches = events.ranges.of(steps.thread) if steps.thread is not None else events.ranges[:0]
    starts = fetches.start[fetches.role == Role.FETCH]
    return float(np.median(np.diff(np.searchsorted(starts, steps.host_edges)))) or None


def _uploads(events: Events, rows: Array, steps: float | None, batches: float) -> Uploads | None:
    copies = events.copies[rows]
    if not len(copies):
        return None
    count = int(copies.count.sum())
    size = int(copies.bytes.sum()) if (copies.bytes >= 0).all() else None
    # Weights arrive layer by layer, with kernels launched between them.
    calls = np.sort(events.ops.call[copies.op[copies.bytes >= _WEIGHT_BYTES]])
    kernels = events.ops.call[events.ops.kind <= OpKind.GRAPH] if len(calls) else calls
    kernels.sort(kind="stable")  # they come in sorted runs
    bursts = len(np.unique(np.searchsorted(kernels, calls)))
    kind: Literal["batch", "weights", "value", "values", "unknown"] = (
        "batch" if steps else "unknown"
    )
    if size is not None and size < _SMALL_BYTES * count:
        kind = "values" if count >= _MANY * (steps or 1) else "value"
    elif bursts >= _BURSTS_OF_WEIGHTS * batches * (steps or 1):
        kind = "weights" if steps or bursts > _MANY else kind
    pinned = bool((copies.memory == Memory.PINNED).all())
    return Uploads(count / (steps or 1), size and size / (steps or 1), pinned, kind)


def _restarts(attribution: Attribution, steps: StepSeries | None, ledger: Ledger) -> bool:
    """Whether the input's cost falls on the steps that fork, and on the ones after them."""
    states, lost = attribution.states, ledger.by_step[Owner.INPUT_PIPELINE]
    is_fork = np.append(attribution.events.names_where(FORK_CALLS.__contains__), False)
    forks = np.sort(states.start[is_fork[states.call]])
    if steps is None or len(lost) != len(steps):
        return False
    forking = np.diff(np.searchsorted(forks, steps.host_edges)) > 0
    near = forking | np.append(False, forking[:-1]) | np.append(forking[1:], False)
    return bool(forking.any() and lost[near].sum() >= _RESTARTING * lost.sum())


def _drains_inside(attribution: Attribution, steps: StepSeries) -> set[Drain]:
    """Those that most steps have. Reading the loss after the update is outside."""
    events, drains = attribution.events, attribution.drains
    step = np.searchsorted(steps.host_edges, drains.start, "right") - 1
    drains, step = drains[keep := (step >= 0) & (step < len(steps))], step[keep]
    if not len(drains):
        return set()
    ops = events.ops[:: max(1, len(events.ops) // 2**20)]
    launches = np.sort(launch_times(events, ops[ops.kind <= OpKind.GRAPH]))
    edges, made = (
        np.searchsorted(launches, steps.host_edges),
        np.searchsorted(launches, drains.start),
    )
    done = (made - edges[step]) / np.diff(edges).clip(1)[step]
    updates = events.ranges[events.ranges.role == Role.OPTIMIZER]
    update = np.sort(np.append(updates.start, LATEST))
    update = update[np.searchsorted(update, drains.start)]
    inside = (done >= _INSIDE) & ((done <= 1 - _INSIDE) | (update < steps.host_edges[step + 1]))
    return {k for k in Drain if 2 * len(np.unique(step[inside & (drains.kind == k)])) > len(steps)}
