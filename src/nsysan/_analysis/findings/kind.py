"""What every kind of finding consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import Function, called
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.fix import Fix
from nsysan._model.events import Site
from nsysan._results.diagnosis import Advice


@dataclass(frozen=True)
class Remedy:
    """One thing to change. The finding and the plan both call it by its title."""

    title: str
    detail: str = ""
    code: str | None = None  # tests/analysis/test_snippets.py runs each
    fix: Fix | None = None  # what the replay makes of it
    needs: tuple[Fix, ...] = ()  # it is possible, or pays, only after these
    blocked: str | None = None  # said in its place, while those are not made
    assumes: str | None = None  # what decides its prediction

    @property
    def advice(self) -> Advice:
        return Advice(
            self.fix.id if self.fix else None, f"{self.title}. {self.detail}".strip(), self.code
        )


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
    fixes: tuple[Fix, ...] = ()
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
