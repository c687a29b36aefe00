"""Take work that launches nothing out of the loop. Its finding says which."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.replay.chain import Spent
from nsysan._analysis.replay.edits import remove

FIX = Fix(
    id="remove_host_work",
    title="Take the host's work out of the loop",
    label="less host work",
    edit=lambda chain, _: remove(chain, Spent.WORK),
    order=51,
    moot="the host does nothing but dispatch, load and copy",
    assumes="Every stretch of host work of a millisecond or more goes; syncs stay.",
)
