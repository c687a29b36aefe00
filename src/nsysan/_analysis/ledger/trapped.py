"""Which traps explain a finding's time."""

from collections import Counter
from dataclasses import dataclass

from nsysan._analysis.ledger.ledger import Ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import FEWEST_SAMPLES
from nsysan._analysis.traps.trap import Trap
from nsysan._model.events import NONE, Events, Frame

_WORTH_TELLING, _MOST = 0.25, 0.5  # of the finding's cost


@dataclass(frozen=True)
class Trapped:
    trap: Trap
    leads: bool  # it explains most of the finding
    frame: Frame | None  # that shows it


def find_trapped(events: Events, ledger: Ledger, owner: Owner) -> list[Trapped]:
    """Those that lead come first."""
    cost, found = ledger.cost(owner), []
    framed = ledger.frames[ledger.frames.owner == owner]
    host_ns = int(ledger.states.ns[ledger.states.owner == owner].sum())
    for sighting, by_owner in zip(ledger.sightings, ledger.trapped, strict=True):
        if owner.id not in sighting.trap.findings:
            continue
        # Samples share the host's time out, as they do among functions.
        under = framed[sighting.frames[framed.row] != NONE]
        weight = int(under.ns.sum())
        sampled = host_ns * weight // int(framed.ns.sum()) if weight >= FEWEST_SAMPLES else 0
        wholly = sighting.trap.slows_launches and owner == Owner.LAUNCH_BOUND
        if (ns := cost if wholly else max(int(by_owner[owner]), sampled)) > _WORTH_TELLING * cost:
            seen = Counter(sighting.frames[under.row].tolist()).most_common(1)
            frame = events.frames[seen[0][0]] if seen else None
            found.append(Trapped(sighting.trap, ns > _MOST * cost, frame))
    particular = [each for each in found if not each.trap.general]
    return sorted(particular or found[:1], key=lambda each: not each.leads)
