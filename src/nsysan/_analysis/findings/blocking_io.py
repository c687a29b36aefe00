"""The loop stops to write or read a file."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Proposal, Setting, remove, unblock

_PROPOSAL = Proposal(
    "Take the file I/O out of the loop",
    "Save in the background, or less often.",
    "import torch.distributed.checkpoint as dcp\n"
    "saving = dcp.async_save(state, checkpoint_id=path)  # .result() before the next",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    return Wording(at_site("Blocking file I/O", evidence), [REMOVE_BLOCKING_IO.advice(setup)])


def _edit(chain: Chain, setting: Setting) -> bool:
    found, saves = remove(chain, Spent.IO), chain.where(RowKind.SAVE)
    if setting.scenario.snapshot:
        unblock(chain, saves, setting)
    else:
        chain.drop(saves)
    return found


REMOVE_BLOCKING_IO = Fix(
    "remove_blocking_io",
    "Remove blocking I/O",
    lambda _: _PROPOSAL,
    _edit,
    order=52,
    moot="the steps do no file I/O",
    assumes="Copying, serialising and writing all leave the loop. "
    "The low end keeps a pinned copy of what is saved.",
)
KIND = FindingKind(Owner.BLOCKING_IO, "Blocking file I/O", _describe, REMOVE_BLOCKING_IO)
