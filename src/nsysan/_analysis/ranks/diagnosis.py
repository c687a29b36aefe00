"""What the comparison of a trace's ranks adds to its diagnosis."""

from dataclasses import replace

from nsysan._analysis.ranks.explain import WAITING
from nsysan._model.events import Notice
from nsysan._results.diagnosis import Diagnosis, Finding
from nsysan._results.ranks import Ranks


def with_ranks(diagnosis: Diagnosis, job: Ranks) -> Diagnosis:
    """Findings of waiting get the straggler's evidence, line and advice."""
    late = job.straggler
    if late is None and not any(finding.id in WAITING for finding in diagnosis.findings):
        return diagnosis

    def explained(finding: Finding) -> Finding:
        if finding.id not in WAITING:
            return finding
        if late is None:
            # The ranks are compared already, so that is no longer advice.
            return replace(finding, evidence=[job.summary, *finding.evidence], advice=[])
        return replace(
            finding,
            evidence=[*(f"{late.name}: {line}" for line in late.evidence), *finding.evidence],
            locations=list(dict.fromkeys(late.locations + finding.locations)),
            advice=late.advice,
        )

    no_plan = Notice("no_plan", "There is no plan: ranks that wait on each other are not replayed.")
    said = f"{job.summary} On {late.name}: {late.doing}" if late else job.summary
    return replace(
        diagnosis,
        warnings=[no_plan if each.id == no_plan.id else each for each in diagnosis.warnings],
        summary=f"{diagnosis.summary} {said}",
        findings=list(map(explained, diagnosis.findings)),
    )
