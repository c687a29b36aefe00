"""The loop stops to write or read a file."""

import math
from dataclasses import replace

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site, in_function
from nsysan._analysis.fixes import remove_blocking_io
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup

_HEADROOM = 1.5  # a thread that shares the GIL with the loop writes more slowly


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    if not evidence.writes:
        detail = (
            "Read ahead on another thread, or once before the loop. A `read` may also be of a pipe "
            "or a socket: then speed up what writes to it."
        )
        remedy = Remedy("Take the reading out of the loop", detail, fix=remove_blocking_io.FIX)
        return Wording(at_site("Blocking on a read", evidence), [remedy], in_function(evidence))
    remedy = Remedy(remove_blocking_io.FIX.title, "Or less often.", fix=remove_blocking_io.FIX)
    saves = evidence.copies or any(site.call and "save" in site.call for site in evidence.sites)
    remedy = remove_blocking_io.FIX.advise(setup.program) if saves else remedy
    remedy = replace(remedy, title="Save less often") if saves and setup.program.trainer else remedy
    if remedy.code:
        title, detail = "Save in the background", remedy.detail
        saving = sum(each.ns for each in evidence.host) + sum(each.ns for each in evidence.copies)
        if (rarer := math.ceil(_HEADROOM * saving / max(setup.compute_ns, 1))) > 1:
            title += f", 1/{rarer} as often"
            detail += " At the present rate, each save would wait for the one before."
        assumes = "each file is written before the next is due"
        remedy = replace(remedy, title=title, detail=detail, assumes=assumes)
        remedy = replace(remedy, background_ns=saving / max(rarer, 1))
    return Wording(at_site("Blocking file I/O", evidence), [remedy])


KIND = FindingKind(Owner.BLOCKING_IO, "Blocking file I/O", _describe)
