"""The GPU waits for the next batch."""

from nsysan._analysis.findings.kind import FindingKind, Wording
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import SHARED_FETCH_NS, Fix, Proposal, Setting, take_ready_batches
from nsysan._base.units import plural
from nsysan._model.causes import Cause


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject, lines = "Waiting for the next batch", []
    if evidence.inferred:
        subject += " (inferred)"
        why = "each of these gaps ends with the copy of a batch, but logging just before that copy"
        if evidence.host and evidence.host[0].mechanism == Cause.HOST_WAIT:
            why = "the loop waits as it would for a loader's workers, but another queue or lock"
        lines.append(
            f"Inferred, not seen: {why} would look the same. "
            "A range named `get batch` would settle it"
        )
    remark = "The loader starts its workers anew" if setup.restarts_workers else _workers(setup)
    return Wording(subject, [LOADER_WORKERS.advice(setup)], remark, lines)


def _workers(setup: JobSetup) -> str | None:
    loader = setup.loader
    if loader is None or loader.workers is None or setup.workers_needed is None:
        return None
    who = f"The DataLoader at {loader.site.location}" if loader.site else "The loader"
    verb = "has" if loader.site else "seems to have"
    has = plural(loader.workers, "worker") if loader.workers else "no workers"
    needs = f"{who} {verb} {has} and needs about {setup.workers_needed}"
    if setup.workers_to_use != setup.workers_needed:
        return f"{needs}, but the host has {plural(setup.cores or 0, 'core')}"
    return needs


def _propose(setup: JobSetup) -> Proposal:
    if setup.restarts_workers:
        title = "Keep the workers from one epoch to the next"
        code = "loader = DataLoader(dataset, ..., persistent_workers=True)"
        return Proposal(title, f"{title}.", code)
    count, text = setup.workers_to_use, "Make batches in worker processes."
    if count != setup.workers_needed:
        text = "Use a worker for each core, and make each sample cheaper."
    elif setup.loader and setup.loader.has_workers:
        text = "Give the DataLoader more workers, or make each sample cheaper."
    workers = f"num_workers={count or 'MORE'}"
    return Proposal(
        f"Load with {count} workers" if count else "Load in worker processes",
        text,
        f"loader = DataLoader(dataset, ..., {workers}, persistent_workers=True)",
    )


def _edit(chain: Chain, setting: Setting) -> bool:
    rows = chain.rows
    if not (rows.host[:, Spent.INPUT] > SHARED_FETCH_NS).any():
        return False
    take_ready_batches(chain, setting)
    if not setting.had_workers and not setting.pins:
        rows.duration[chain.where(RowKind.BATCH) & rows.pageable] *= setting.scenario.shared_copy
        rows.host[:, Spent.RELEASE] *= setting.scenario.shared_release
    return True


LOADER_WORKERS = Fix(
    "loader_workers",
    "Loader workers",
    _propose,
    _edit,
    order=10,
    moot="the loop spends no time on making or awaiting batches",
    adds_workers=True,
)
KIND = FindingKind(
    Owner.INPUT_PIPELINE, "Input pipeline", _describe, LOADER_WORKERS, follows_drain=False
)
