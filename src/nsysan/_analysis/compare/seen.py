"""Which fixes were made between two runs.

A finding that is gone does not show it: a worse fault may have taken its time over.
"""

from collections import Counter

from nsysan._analysis.compare.summary import RunSummary
from nsysan._analysis.fixes import copy_stream
from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.registry import FIXES
from nsysan._model.thresholds import VERDICT_SHARE

_GONE = 0.25  # of a finding's cost
_LESS = 0.5  # of what a fix removes


def fixes_seen(before: RunSummary, after: RunSummary) -> list[Fix]:
    assert before.steps and after.steps
    left = {finding.id: finding.cost_ns / after.steps for finding in after.diagnosis.findings}
    fixes = [
        FIXES[finding.fixes[0]]
        for finding in before.diagnosis.findings
        if finding.share >= VERDICT_SHARE
        and finding.fixes
        and left.get(finding.id, 0) < _GONE * finding.cost_ns / before.steps
        and any(_shows(name, before, after) for name in FIXES[finding.fixes[0]].seen)
    ]
    hidden = [run.memcpy_hidden_ns > 0.5 * run.memcpy_ns for run in (before, after)]
    return [*fixes, copy_stream.FIX] if fixes and hidden == [False, True] else fixes


def _shows(name: str, before: RunSummary, after: RunSummary) -> bool:
    assert before.steps and after.steps
    old, new = (_amounts(run)[name] / (run.steps or 1) for run in (before, after))
    if name == "syncs":  # by more than the one that closes a capture
        return old - new > 1.5 / before.steps
    return new > old + 0.5 if name == "graphs" else new < _LESS * old


def _amounts(run: RunSummary) -> Counter[str]:
    """With idle time by the id of its cause, and exposed copies by their direction."""
    amounts = Counter({**run.device.causes, "idle": run.device.idle_ns, "syncs": run.syncs})
    amounts.update(graphs=run.graph_replays, exposed_copies=run.memcpy_ns - run.memcpy_hidden_ns)
    for group in run.device.copies:
        amounts.update({group.direction: group.total_ns - group.hidden_ns, "copies": group.count})
    return amounts
