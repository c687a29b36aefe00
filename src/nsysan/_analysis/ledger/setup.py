"""What a job is seen to do already, so that no advice asks for that."""

from dataclasses import dataclass

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.loader import WORKER_SLOWDOWN, Loader, find_loader, workers_needed
from nsysan._analysis.ledger.evidence import gather_evidence
from nsysan._analysis.ledger.ledger import Ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.overlap import copies_in_window
from nsysan._model.events import Direction, Memory, OpKind
from nsysan._model.names import FORK_CALLS, GRAPH_LAUNCH_CALL


@dataclass(frozen=True)
class JobSetup:
    loader: Loader | None
    workers_needed: int | None
    cores: int | None
    uses_graphs: bool
    uploads_pinned: bool
    restarts_workers: bool

    @property
    def workers_to_use(self) -> int | None:
        return self.workers_needed and min(self.workers_needed, self.cores or self.workers_needed)


def find_setup(attribution: Attribution, device: int, ledger: Ledger) -> JobSetup:
    scope, events = attribution.scope, attribution.events
    steps = scope.steps_on(device)
    launchers = scope.launchers_on(device)
    launcher = steps.launcher if steps else max(launchers, key=lambda each: each.op_count)
    loader, needed = find_loader(attribution, launcher), None
    if loader and steps and (compute := scope.activity[device].budget(*steps.span).compute_ns):
        loading = loader.busy.clip(int(steps.host_edges[0]), int(steps.host_edges[-1])).total
        # Batches need come no faster than their kernels can be launched.
        target = compute + ledger.cost(Owner.LAUNCH_BOUND) * bool(scope.step_count(device))
        if not loader.has_workers:
            needed = workers_needed(WORKER_SLOWDOWN[1] * loading, target, 0)
        elif loader.workers:
            needed = workers_needed(
                loader.workers * (steps.span[1] - steps.span[0]), target, loader.workers
            )
    copies = copies_in_window(scope, device)
    uploads = copies[copies.direction == Direction.HOST_TO_DEVICE]
    graph_launch = events.names_where(GRAPH_LAUNCH_CALL.match)
    waits = gather_evidence(attribution, ledger, Owner.INPUT_PIPELINE).host
    return JobSetup(
        loader,
        needed,
        cores=events.capture.cpu_cores,
        uses_graphs=bool(graph_launch.any() or (events.ops.kind == OpKind.GRAPH).any()),
        uploads_pinned=bool(len(uploads) and (uploads.memory == Memory.PINNED).all()),
        restarts_workers=any(host.call in FORK_CALLS for host in waits),
    )
