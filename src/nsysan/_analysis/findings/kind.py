"""What every kind of finding consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import Function, called
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.traps.trap import Trap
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
    last: Remedy | None = None  # holds whatever else is advised

    @property
    def id(self) -> str:
        return self.owner.id

    def word(self, evidence: Evidence, setup: JobSetup) -> Wording:
        """What `describe` says, but where a trap says it better."""
        said = self.describe(evidence, setup)
        remedies, remark = said.remedies, said.remark
        if top := evidence.traps[0] if evidence.traps else None:
            remark = "A part of that is a known trap. " * (not top.leads) + top.trap.what
            remedies = [each for each in remedies if not top.leads or (top.trap.fix and each.fix)]
            for each in reversed(evidence.traps):
                remedies = _with_trap(remedies, each.trap, each.leads and each is top, setup)
        return replace(said, remedies=[*remedies, *filter(None, [self.last])], remark=remark)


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


def _with_trap(remedies: list[Remedy], trap: Trap, leads: bool, setup: JobSetup) -> list[Remedy]:
    """Only a trap that explains most of the time inherits a prediction."""
    way = FIXES[trap.through].advise(setup.program) if trap.through else Remedy("")
    detail = trap.detail if way.code else f"{trap.detail} {way.detail}".strip()
    own = Remedy(trap.title, detail, way.code)
    same = next((each for each in remedies if each.fix and each.fix.id == trap.fix), None)
    if not (leads and same):
        return [own, *remedies]
    # Of the fused optimizers, only Adam's is modelled.
    own = replace(own, fix=(setup.unfused_adam and way.fix) or same.fix)
    return [own if each is same else each for each in remedies]
