"""The loop stops to write or read a file."""

import math
from dataclasses import replace

from nsysan._analysis.findings.kind import FindingKind, Remedy, Wording, at_site, in_function
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.fix import Fix, Setting, remove, unblock

_HEADROOM = 1.5  # a thread that shares the GIL with the loop writes more slowly
_CODE = """\
from nsysan.torch import BackgroundSaver
saver = BackgroundSaver()  # before the loop
saver.save(state, path)  # for torch.save(state, path)
saver.wait()  # after the loop"""
_TRAINERS = {
    "lightning": "Give the Trainer `plugins=[AsyncCheckpointIO()]`.",
    "transformers": "Raise `save_steps` in TrainingArguments.",
}


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    if not evidence.writes:
        detail = (
            "Read ahead on another thread, or once before the loop. A `read` may also be of a pipe "
            "or a socket: then speed up what writes to it."
        )
        remedy = Remedy("Take the reading out of the loop", detail, fix=REMOVE_BLOCKING_IO)
        return Wording(at_site("Blocking on a read", evidence), [remedy], in_function(evidence))
    remedy = Remedy("Write in the background", "Or less often.", fix=REMOVE_BLOCKING_IO)
    saves = evidence.copies or any(site.call and "save" in site.call for site in evidence.sites)
    if saves and setup.program.trainer in _TRAINERS:
        remedy = replace(remedy, detail=_TRAINERS[setup.program.trainer])
    elif saves and setup.program.is_pytorch:
        detail = "The file stays the same. The GPU needs room for a copy of the state meanwhile."
        title, assumes = "Save in the background", "each file is written before the next is due"
        saving = sum(each.ns for each in evidence.host) + sum(each.ns for each in evidence.copies)
        if (rarer := math.ceil(_HEADROOM * saving / max(setup.compute_ns, 1))) > 1:
            title += f", 1/{rarer} as often"
            detail += " At the present rate, each save would wait for the one before."
        remedy = Remedy(title, detail, _CODE, REMOVE_BLOCKING_IO, assumes=assumes)
    return Wording(at_site("Blocking file I/O", evidence), [remedy])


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
    _edit,
    order=52,
    moot="the steps do no file I/O",
    assumes="Copying, serialising and writing all leave the loop. "
    "The low end keeps a pinned copy of what is saved.",
)
KIND = FindingKind(Owner.BLOCKING_IO, "Blocking file I/O", _describe, (REMOVE_BLOCKING_IO,))
