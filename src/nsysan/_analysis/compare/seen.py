"""Which fixes were made between two runs.

A finding that is gone does not show it: a worse fault may have taken its time over.
"""

from collections.abc import Callable

from nsysan._analysis.compare.summary import RunSummary
from nsysan._analysis.findings.registry import FIXES
from nsysan._analysis.findings.unoverlapped_copy import COPY_STREAM
from nsysan._analysis.replay.fix import Fix
from nsysan._model.causes import Cause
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
        and _shows(finding.fixes[0], before, after)
    ]
    hidden = [run.memcpy_hidden_ns > 0.5 * run.memcpy_ns for run in (before, after)]
    return [*fixes, COPY_STREAM] if fixes and hidden == [False, True] else fixes


def _shows(fix: str, before: RunSummary, after: RunSummary) -> bool:
    assert before.steps and after.steps

    def falls(amount: Callable[[RunSummary], int]) -> bool:
        return amount(after) / (after.steps or 1) < _LESS * amount(before) / (before.steps or 1)

    def idle_falls(*causes: Cause) -> bool:
        return falls(lambda run: sum(run.device.causes.get(cause.id, 0) for cause in causes))

    def exposed(direction: str) -> Callable[[RunSummary], int]:
        return lambda run: sum(
            c.total_ns - c.hidden_ns for c in run.device.copies if c.direction == direction
        )

    # By more than the one that closes a capture.
    fewer_syncs = before.syncs / before.steps - after.syncs / after.steps > 1.5 / before.steps
    match fix:
        case "copy_stream":
            return falls(lambda run: run.memcpy_ns - run.memcpy_hidden_ns)
        case "pinned_async_copy":
            return falls(exposed("host_to_device")) or fewer_syncs
        case "async_d2h_copy":
            return falls(exposed("device_to_host")) or fewer_syncs
        case "merge_copies":
            return falls(lambda run: sum(group.count for group in run.device.copies))
        case "remove_sync" | "fused_optimizer":
            return fewer_syncs
        case "cuda_graph":
            return after.graph_replays / after.steps > before.graph_replays / before.steps + 0.5
        case "loader_workers":
            return idle_falls(Cause.INPUT_PIPELINE)
        case "remove_blocking_io":
            return idle_falls(Cause.FILE_IO)
        case "keep_allocator_cache":
            return idle_falls(Cause.CUDA_ALLOC)
    return falls(lambda run: run.device.idle_ns)
