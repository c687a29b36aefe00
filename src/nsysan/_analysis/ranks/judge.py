"""The job's verdict, in words."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from nsysan._analysis.ranks.blame import Blame, assign_blame
from nsysan._analysis.ranks.explain import Contrast, explain
from nsysan._analysis.ranks.grid import Grid
from nsysan._analysis.ranks.members import Member, listing
from nsysan._base.units import figure, percent, plural
from nsysan._model.events import Notice
from nsysan._model.thresholds import VERDICT_SHARE
from nsysan._results.ranks import Straggler

_FEW_STEPS = 5
_SLOWER = 1.05


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["straggler", "balanced", "inconclusive"]
    summary: str
    straggler: Straggler | None = None
    warnings: list[Notice] = field(default_factory=list)
    inferred: bool = False  # waits whose object was not recorded count as waits for a rank


def cannot_tell(reason: str) -> Judgement:
    return Judgement("inconclusive", f"Cannot tell whether there is a straggler: {reason}")


def judge(members: list[Member], grid: Grid, missing: int) -> Judgement:
    """`missing` counts the ranks that are known of but could not be compared."""
    if grid.begins_ragged and (rest := _judge(members, grid.without_first(), missing)).straggler:
        message = "The first step, which the profiler's start distorts, is left out of the cost."
        return replace(rest, warnings=[*rest.warnings, Notice("first_step_left_out", message)])
    return _judge(members, grid, missing)


def _judge(members: list[Member], grid: Grid, missing: int) -> Judgement:
    blame = assign_blame(grid.length, grid.waiting, steps=bool(grid.steps))
    if blame.pattern == "straggler":
        return _straggler(members, grid, blame, inferred=False)
    nccl = any(member.summary.uses_nccl for member in members)
    # Without call stacks, a wait for gloo or MPI looks like any other wait.
    if not nccl and grid.steps and blame.pattern == "alike":
        guess = assign_blame(grid.length, grid.waiting + grid.blocked, steps=True)
        if guess.pattern == "straggler":
            return _straggler(members, grid, guess, inferred=True)
    if not nccl and not grid.waiting.any():
        return cannot_tell(
            "no rank is seen to communicate or to wait for another. " + _paces(members)
        )
    return _no_straggler(members, grid, blame, missing)


def _straggler(members: list[Member], grid: Grid, blame: Blame, *, inferred: bool) -> Judgement:
    late, count = members[blame.suspect], len(grid.steps) or None
    others = [member.summary for member in members if member is not late]
    contrast = Contrast(late.summary, others, blame.total_ns, count)
    cost = int(blame.costs[blame.suspect])
    found, share = explain(contrast, cost, inferred), cost / blame.total_ns
    who = "the other rank waits" if len(others) == 1 else f"the other {len(others)} ranks wait"
    summary = f"The straggler is {late.name}: {who} {contrast.time(cost)} for it"
    summary += f", {percent(share)} of the time."
    if count and (late_steps := int(blame.late.sum())) < 0.75 * count:
        summary += f" It is late in {late_steps:,} of {plural(count, 'step')}."
    rivals = [
        members[row].name
        for row in np.argsort(-blame.costs, kind="stable").tolist()
        if row != blame.suspect and blame.costs[row] >= cost / 2
    ]
    if rivals:
        summary += f" Also late, so mending it alone wins less: {listing(rivals)}."
    notes = []
    if inferred:
        message = (
            "The trace does not say what the other ranks wait for. That it is this rank is "
            "inferred from their keeping its pace."
        )
        notes.append(Notice("waiting_inferred", message))
    if count and count < _FEW_STEPS:
        message = f"Only {plural(count, 'step')} could be compared. Capture more, to be sure."
        notes.append(Notice("few_steps", message))
    straggler = Straggler(
        name=late.name,
        file=late.summary.file,
        pid=late.summary.pid,
        rank=late.rank,
        cost_ns=cost,
        cost_per_step_ns=cost // count if count else None,
        share=share,
        late_steps=int(blame.late.sum()) if count else None,
        **vars(found),
    )
    return Judgement("straggler", summary, straggler, notes, inferred)


def _no_straggler(members: list[Member], grid: Grid, blame: Blame, missing: int) -> Judgement:
    suspect, total = members[blame.suspect].name, max(blame.total_ns, 1)
    waits = grid.waiting.sum(axis=1) / total
    match blame.pattern:
        case "first_step":
            return cannot_tell(
                f"{suspect} is late only at the start, which the profiler's own start-up can "
                "cause. Capture more steps, or skip the start with --window."
            )
        case "unsure":
            return cannot_tell(
                f"waiting for {suspect} takes {percent(blame.costs[blame.suspect] / total)} of "
                "the time, which may be chance in so short a capture. Capture more steps."
            )
        case "turns":
            turns = (
                f"ranks take turns at being late, which costs {percent(blame.spread_ns / total)} "
                "of the time. Look for batches of uneven size, garbage collection or a slow "
                "shared disk."
            )
            if missing or blame.costs[blame.suspect] >= VERDICT_SHARE * total:
                return cannot_tell(f"{turns} The latest overall is {suspect}.")
            return Judgement("balanced", f"No straggler: {turns}")
        case "uneven":
            return cannot_tell(
                f"no rank is slower than most, but {members[int(waits.argmax())].name} waits "
                f"{percent(waits.max())} of the time, having less to do than they."
            )
    if _slowest(members):
        return cannot_tell("the ranks do not keep one pace. " + _paces(members))
    alike = f"No straggler: the {len(members):,} ranks are alike."
    if waits.min() < VERDICT_SHARE:
        return Judgement("balanced", alike)
    least = f"at least {percent(waits.min())} of the time"
    if missing:
        return cannot_tell(
            f"the {len(members):,} ranks compared are alike, but each communicates or waits "
            f"{least}, perhaps for a rank that is missing here."
        )
    return Judgement(
        "balanced",
        f"{alike} Each communicates or waits {least}: that is the transfer itself, or a rank "
        "that was not recorded.",
    )


def _slowest(members: list[Member]) -> str | None:
    timed = [(m.summary.pace, m.name) for m in members if m.summary.pace]
    if len(timed) < 2:
        return None
    timed.sort(key=lambda pair: pair[0])
    (pace, name), usual = timed[0], timed[len(timed) // 2][0]
    if usual < _SLOWER * pace:
        return None
    return f"The slowest is {name}, at {figure(pace)} steps/s against {figure(usual)}."


def _paces(members: list[Member]) -> str:
    return _slowest(members) or (
        "NCCL inside a CUDA graph needs --nsys-arg=--cuda-graph-trace=node, gloo or MPI needs OS "
        "calls, and other collectives need --comm-name."
    )
