"""What every kind of finding consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.fix import Fix
from nsysan._model.events import Notice, Site
from nsysan._results.diagnosis import Advice


@dataclass(frozen=True)
class Wording:
    """What one finding says. Its cost and the common lines of evidence are added to this."""

    subject: str  # "... costs 5 ms a step"
    advice: list[Advice]
    remark: str | None = None  # a second sentence
    evidence: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)


@dataclass(frozen=True)
class FindingKind:
    owner: Owner
    label: str
    describe: Callable[[Evidence, JobSetup], Wording]
    fix: Fix | None = None
    follows_drain: bool = True  # the call that emptied the queue is evidence
    has_line: bool = True
    spares_first_step: bool = False  # it is no finding if only the first step has it
    like_lost_work: bool = False  # unrecorded GPU work would look the same
    warning: Notice | None = None  # if it costs enough for a verdict

    @property
    def id(self) -> str:
        return self.owner.id


def at_site(subject: str, evidence: Evidence) -> str:
    if not evidence.sites:
        return subject
    site = evidence.sites[0]
    place = f"(`{site.call}` at {site.location})" if site.call else f"at {site.location}"
    return f"{subject.rstrip(',')} {place}"
