"""The GPU waits for the next batch."""

from dataclasses import replace

from nsysan._analysis.findings.host_bound import advise_on_host_work, advise_on_wait
from nsysan._analysis.findings.kind import FindingKind, Wording, in_function
from nsysan._analysis.fixes import loader_workers, persistent_workers, routes
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import called
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._base.units import percent, plural, size
from nsysan._model.causes import Cause
from nsysan._model.names import FORK_CALLS

_FITS_BYTES = 2 * 10**9  # a data set that any GPU has room for
_OTHER_DRAWS = (
    "Workers draw other random numbers. Each has a copy of the data set: open its files and make "
    "its generators in `worker_init_fn`, and do not count on what it caches."
)
_GUARD = ' They start by importing the script, so keep its work under `if __name__ == "__main__":`.'
_STALE = "They keep their copy of the data set, so they miss what you set on it between epochs."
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

    in_model = bool(evidence.functions and evidence.functions[0].in_model)
    if evidence.inferred and (in_model or setup.program.generates) and not setup.has_dataloader:
        # The upload that ends the gap is the model's own, or a request's: no loader would help.
        subject = "Host work before an upload"
        return Wording(subject, advise_on_host_work(evidence, setup), in_function(evidence))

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
    site, count, program = setup.loader_site, setup.workers_to_use, setup.program
    if setup.restarts_workers:
        remedy = persistent_workers.FIX.advise(program)
        present = {"num_workers": (setup.loader and setup.loader.workers) or 2}
        call = persistent_workers.KEEP._replace(
            values={**present, **persistent_workers.KEEP.values}
        )
        code = remedy.code and routes.example(call)
        return replace(remedy, detail=f"{remedy.detail} {_STALE}".strip(), code=code)
    if _cores_used_up(setup):
        return None
    remedy = loader_workers.FIX.advise(program, count)
    if program.is_pytorch and not (count and setup.has_dataloader):
        remedy = replace(remedy, detail="", code=None)
    if setup.has_dataloader:
        shard = _SHARD * (not site or site.iterable is not False)
        shard += _GUARD * bool(program.facts and "spawns" in program.facts.settings)
        remedy = replace(remedy, detail=f"{remedy.detail} {_OTHER_DRAWS}{shard}".strip())
    elif program.is_pytorch:
        detail = "Put the code that makes a batch in a Dataset, and give its loader `num_workers"
        remedy = replace(remedy, detail=f"{detail}={count}`." if count else f"{detail}`.")
    title = f"Load with {count} workers" if count else remedy.title
    return replace(remedy, title=title, assumes="each worker has a core, and the disk keeps up")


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


KIND = FindingKind(Owner.INPUT_PIPELINE, "Input pipeline", _describe, follows_drain=False)
