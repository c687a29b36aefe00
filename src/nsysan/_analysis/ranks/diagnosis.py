"""What the comparison of a trace's ranks adds to its diagnosis."""

from dataclasses import replace

from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.measure.scope import Scope
from nsysan._analysis.ranks.explain import WAITING
from nsysan._analysis.ranks.job import compare_ranks
from nsysan._analysis.ranks.processes import find_placements
from nsysan._analysis.ranks.summary import summarise_ranks
from nsysan._base.units import percent
from nsysan._model.events import Notice, OpKind
from nsysan._results.diagnosis import Diagnosis, Finding
from nsysan._results.ranks import Ranks, Straggler

_BEYOND_STRAGGLER = 2  # a wait so many times its cost has another cause as well


def ranks_within(scope: Scope) -> Ranks | None:
    """None if the trace holds a single rank."""
    events = scope.events
    if len(events.processes) == len(events.devices) == 1:
        return None
    placements, _ = find_placements(events)
    nccl = bool((events.ops.kind == OpKind.COLLECTIVE).any())
    # One process with several GPUs is a distributed job only if they communicate.
    if len({placement if nccl else placement.process for placement in placements}) < 2:
        return None
    summaries = summarise_ranks(events, scope.options, scope.file)
    return compare_ranks([(scope.file, summaries)]) if len(summaries) > 1 else None


def _as_one_stall(diagnosis: Diagnosis, job: Ranks, late: Straggler) -> Diagnosis:
    """On a GPU that ranks share, the straggler's stall and the others' wait are one gap.

    The ledger gave it to whichever rank launched first after it, which is chance.
    """
    doing = next(rank.verdict for rank in job.ranks if rank.name == late.name)
    found = {finding.id: finding for finding in diagnosis.findings}
    own, wait = found.get(doing), found.get(Owner.WAITING_ON_PEER.id)
    shared = len(diagnosis.devices) == 1 and len({rank.file for rank in job.ranks}) == 1
    if not (shared and own and wait) or doing in WAITING:
        return diagnosis
    cost, steps = own.cost_ns + wait.cost_ns, diagnosis.devices[0].step_count
    split = (
        f"The budget lists {percent(wait.cost_ns / cost)} of it as waiting for another rank: "
        "the ranks share a GPU, and the one that waited ended those gaps"
    )
    whole = replace(
        own,
        cost_ns=cost,
        cost_per_step_ns=cost // steps if steps else None,
        share=own.share + wait.share,
        summary=f"On {late.name}: {late.doing}",
        evidence=[*late.evidence, split],
    )
    rest = [finding for finding in diagnosis.findings if finding not in (own, wait)]
    return replace(
        diagnosis,
        verdict=doing if diagnosis.verdict == wait.id else diagnosis.verdict,
        summary=diagnosis.summary.replace(f" {own.summary}", "").replace(f" {wait.summary}", ""),
        findings=sorted([whole, *rest], key=lambda finding: -finding.cost_ns),
    )


def with_ranks(diagnosis: Diagnosis, job: Ranks) -> Diagnosis:
    """Findings of waiting get the straggler's evidence, line and advice."""
    no_plan = Notice("no_plan", "There is no plan: ranks that wait on each other are not replayed.")
    warnings = [no_plan if each.id == no_plan.id else each for each in diagnosis.warnings]
    if shared := [each for each in job.warnings if each.id == "shared_gpu"]:
        warnings = [each for each in warnings if each.id != "shared_gpu"] + shared
    diagnosis, late = replace(diagnosis, warnings=warnings), job.straggler
    if late is None and not any(finding.id in WAITING for finding in diagnosis.findings):
        return diagnosis
    if late:
        diagnosis = _as_one_stall(diagnosis, job, late)

    def explained(finding: Finding) -> Finding:
        if finding.id not in WAITING:
            return finding
        own = finding.advice[:-1]  # the last is to compare the ranks, which is done
        if late is None:
            return replace(finding, evidence=[job.summary, *finding.evidence], advice=own)
        return replace(
            finding,
            evidence=[*(f"{late.name}: {line}" for line in late.evidence), *finding.evidence],
            locations=list(dict.fromkeys(late.locations + finding.locations)),
            advice=late.advice + own * (finding.share > _BEYOND_STRAGGLER * late.share),
        )

    said = f"{job.summary} On {late.name}: {late.doing}" if late else job.summary
    return replace(
        diagnosis,
        summary=f"{diagnosis.summary} {said}",
        findings=list(map(explained, diagnosis.findings)),
    )
