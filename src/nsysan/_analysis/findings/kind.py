"""What every kind of finding consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.frameworks.framework import Trap
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import Function, called
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._model.events import Site


@dataclass(frozen=True)
class Wording:
    """What one finding says. Its cost and the common lines of evidence are added to this."""

    subject: str  # "... costs 5 ms a step"
    remedies: list[Remedy]
    remark: str | None = None  # a second sentence
    evidence: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)  # in place of the blamed thread's


@dataclass(frozen=True)
class FindingKind:
    """`describe` must cope with no evidence too: a plan's later rows mend what is still hidden."""

    owner: Owner
    label: str
    describe: Callable[[Evidence, JobSetup], Wording]
    follows_drain: bool = True  # the call that emptied the queue is evidence
    has_line: bool = True
    spares_first_step: bool = False  # it is no finding if only the first step has it

    @property
    def id(self) -> str:
        return self.owner.id


def at_site(subject: str, evidence: Evidence) -> str:
    if not evidence.sites:
        return subject
    site = evidence.sites[0]
    place = f"(`{site.call}` at {site.location})" if site.call else f"at {site.location}"
    return f"{subject.rstrip(',')} {place}"


def in_function(evidence: Evidence) -> str | None:
    """A remark, where one function takes most of the host's time."""
    host_ns = sum(each.ns for each in evidence.host)
    if not evidence.functions or 2 * (top := evidence.functions[0]).ns < host_ns:
        return None
    return f"Most of it is in {called(top.frame)} at {top.frame.location}"


def out_of(trap: Trap, setup: JobSetup) -> Remedy:
    """In the trap's words, with the code of the fix that it names."""
    remedy = FIXES[trap.fix].advise(setup.program) if trap.fix else Remedy("")
    detail = trap.detail if remedy.code else f"{trap.detail} {remedy.detail}".strip()
    return replace(remedy, title=trap.title, detail=detail)
