"""What every fix consists of. Each stands in the file of the finding that it answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain
from nsysan._analysis.replay.edits import Setting
from nsysan._results.diagnosis import Advice


class Proposal(NamedTuple):
    title: str  # a row of the plan
    text: str
    code: str | None


@dataclass(frozen=True, eq=False)
class Fix:
    id: str
    label: str
    propose: Callable[[JobSetup], Proposal]
    edit: Callable[[Chain, Setting], bool]  # whether it found anything to change
    order: int  # of editing: loading, then copies, then removals, then launches
    moot: str  # why it may find nothing to change
    assumes: str | None = None
    after: "Fix | None" = None  # it pays only once that one is made, where that applies
    adds_workers: bool = False
    pins_batches: bool = False
    uses_pinned_rate: bool = False

    def advice(self, setup: JobSetup) -> Advice:
        return Advice(self.id, *self.propose(setup)[1:])


def in_order(fixes: Iterable[Fix]) -> list[Fix]:
    return sorted(fixes, key=lambda fix: (fix.order, fix.id))
