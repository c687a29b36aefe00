"""The GPU waits for the next batch."""

from collections.abc import Mapping
from dataclasses import replace

from nsysan._analysis.findings.host_bound import advise_on_wait
from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, in_function
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import called
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import SHARED_FETCH_NS, Fix, Setting, take_ready_batches
from nsysan._base.units import percent, plural, size
from nsysan._model.causes import Cause
from nsysan._model.names import FORK_CALLS

_FITS_BYTES = 2 * 10**9  # a data set that any GPU has room for
_WORKERS_CHANGE = (
    "Workers draw other random numbers, and persistent ones keep their copy of the data set, so "
    "they miss what you set on it between epochs."
)
_SHARD = (
    " Each worker runs the whole of an IterableDataset: shard it by "
    "`torch.utils.data.get_worker_info()` first, or every sample comes once for each."
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    top = evidence.host[0] if evidence.host else None
    waits = bool(top and top.mechanism == Cause.HOST_WAIT)
    forks = any(host.call in FORK_CALLS for host in evidence.host)
    lines = [_inferred(waits)] * evidence.inferred + _split(evidence, setup)
    subject = "Waiting for the next batch" + " (inferred)" * evidence.inferred
    if forks and not (setup.loader and setup.loader.has_workers):
        detail = "Each batch starts another process. Call a library instead, or do that work once."
        return Wording(subject, [Remedy("Load without a subprocess", detail)], None, lines)
    if (
        top
        and waits
        and not setup.has_dataloader
        and (evidence.inferred or not setup.program.training)
    ):
        subject = "Waiting for input" + " (inferred)" * evidence.inferred
        return Wording(subject, [advise_on_wait(top, setup)], None, lines)

    remarks = [None if waits else in_function(evidence), _workers(setup)]
    remark, spent = ". ".join(filter(None, remarks)), evidence.functions
    if setup.in_workers and (waits or not spent):  # the loop's own frames would show only the wait
        share = sum(host.ns for host in evidence.host) / setup.worker_phases.total()
        spent = [replace(each, ns=round(each.ns * share)) for each in setup.in_workers]
    remedies = [each for each in (_more_workers(setup), _on_gpu(setup)) if each]
    if spent and not setup.restarts_workers and (setup.in_workers or not waits):
        where = f"{called(spent[0].frame)} at {spent[0].frame.location}"
        remedies.append(Remedy("Make each sample cheaper", f"Start with {where}."))
    cheaper = Remedy("Make each sample cheaper", "Store the data as the model needs it.")
    # The fetch has the line, but the innermost input range may be another, such as torch's own.
    sites = [setup.loader.site] if setup.loader and setup.loader.site else []
    return Wording(subject, remedies or [cheaper], remark, lines, sites=sites, functions=spent)


def _inferred(waits: bool) -> str:
    why = "each of these gaps ends with the copy of a batch, but logging just before that copy"
    if waits:
        why = "the loop waits as it would for a batch, but another queue or lock"
    return (
        f"Inferred, not seen: {why} would look the same. A range named `get batch` would settle it"
    )


def _split(evidence: Evidence, setup: JobSetup) -> list[str]:
    has_workers = setup.loader and setup.loader.has_workers
    parts = setup.worker_phases if has_workers else evidence.phases
    if not parts or (len(parts) == 1 and not has_workers):
        return []
    shares = ", ".join(f"{percent(n / parts.total())} {phase}" for phase, n in parts.most_common())
    who = "In the workers" if has_workers else "Making a batch"
    return [f"{who}: {shares}"]


def _cores_used_up(setup: JobSetup) -> bool:
    return bool(setup.cores and setup.loader and (setup.loader.workers or 0) >= setup.cores)


def _workers(setup: JobSetup) -> str | None:
    loader = setup.loader
    if setup.restarts_workers:
        return "The loader starts its workers anew"
    if not (loader and setup.workers_needed) or loader.workers is None:
        return None
    who = (
        f"The DataLoader at {loader.site.location} has"
        if loader.site
        else "The loader seems to have"
    )
    has = plural(loader.workers, "worker") if loader.workers else "no workers"
    cores = f"the host has {plural(setup.cores or 0, 'core')}"
    if _cores_used_up(setup):
        return f"{who} {has} and {cores}, so more cannot help"
    needs = f"{who} {has} and needs about {setup.workers_needed}"
    if not setup.has_dataloader:
        needs = f"It would take about {setup.workers_needed} workers to keep up"
    return needs if setup.workers_to_use == setup.workers_needed else f"{needs}, but {cores}"


def _more_workers(setup: JobSetup) -> Remedy | None:
    site, count = setup.loader_site, setup.workers_to_use
    if setup.restarts_workers:
        title = "Keep the workers from one epoch to the next"
        present = (setup.loader and setup.loader.workers) or "workers"
        options = {"num_workers": present, "persistent_workers": True}
        return _as_options(Remedy(title, _WORKERS_CHANGE, fix=LOADER_WORKERS), options, setup)
    if _cores_used_up(setup):
        return None
    remedy = Remedy(
        f"Load with {count} workers" if count else "Load with more workers",
        fix=LOADER_WORKERS,
        assumes="each worker has a core, and the disk keeps up",
    )
    if not setup.has_dataloader:
        detail = {
            "pytorch": "Put the code that makes a batch in a Dataset, and give its loader "
            + (f"`num_workers={count}`." if count else "`num_workers`."),
            "tensorflow": "Use `num_parallel_calls` in `map`, and end with `prefetch`.",
        }.get(setup.program.framework or "", "Make batches ahead of the loop, in other processes.")
        return replace(remedy, detail=detail)
    remedy = replace(
        remedy, detail=_WORKERS_CHANGE + _SHARD * (not site or site.iterable is not False)
    )
    if not count:
        return remedy
    return _as_options(remedy, {"num_workers": count, "persistent_workers": True}, setup)


def _as_options(remedy: Remedy, options: Mapping[str, object], setup: JobSetup) -> Remedy:
    if setup.program.trainer == "transformers":
        given = ", ".join(f"dataloader_{name}={value}" for name, value in options.items())
        return replace(remedy, detail=f"Give TrainingArguments `{given}`. {remedy.detail}")
    given = ", ".join(f"{name}={value}" for name, value in options.items())
    return replace(remedy, code=f"loader = DataLoader(dataset, {given}, **other_options)")


def _on_gpu(setup: JobSetup) -> Remedy | None:
    site, step_bytes = setup.loader_site, setup.uploads and setup.uploads.bytes
    if not (site and site.samples and setup.samples and step_bytes):
        return None
    if (total := site.samples * step_bytes / setup.samples) > _FITS_BYTES:
        return None
    detail = (
        f"Its {site.samples:,} samples take about {size(total)}. Upload them once and index them "
        "there, with no loader. Random transforms must then run on the GPU too."
    )
    return Remedy("Keep the data set on the GPU", detail)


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
    _edit,
    order=10,
    moot="the loop spends no time on making or awaiting batches",
    adds_workers=True,
)
KIND = FindingKind(
    Owner.INPUT_PIPELINE, "Input pipeline", _describe, (LOADER_WORKERS,), follows_drain=False
)
