"""From the ranks' summaries to the result."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nsysan._analysis.ranks.clocks import Basis, Clock, align, overlaps, shift_by_name
from nsysan._analysis.ranks.grid import Grid, make_grid, unlike_paces
from nsysan._analysis.ranks.judge import cannot_tell, judge
from nsysan._analysis.ranks.members import Member, absent, enrol, listing, repeated
from nsysan._analysis.ranks.summary import RankSummary
from nsysan._base.units import duration, plural
from nsysan._model.events import Notice
from nsysan._results.base import Window
from nsysan._results.ranks import Rank, Ranks, StepFigures, Unreadable

MOST_STEPS = 1000  # listed; all are compared
_SKEW_NS = 5_000_000
_WEAKEST_FIRST: list[Basis] = ["unaligned", "steps", "session_start", "collectives", "shared"]


def compare_ranks(
    sources: Sequence[tuple[str, list[RankSummary]]],
    unreadable: Sequence[Unreadable] = (),
    notices: Sequence[Notice] = (),
) -> Ranks:
    members = enrol(sources)
    reference = choose_reference(members)
    clocks = _clocks(members, reference)
    compared, strays = without_strays(members, reference.summary, clocks)
    grid = make_grid(
        [m.summary for m in compared], [clocks[m.source] for m in compared], reference.summary
    )
    if len(members) == 1:
        judgement = cannot_tell("there is only one rank here. Give every rank's file.")
    elif grid is None or len(compared) == 1:
        judgement = cannot_tell(
            "the ranks have too little in common. Capture the same steps of one run on each."
        )
    else:
        missing = len(unreadable) + len(members) - len(compared) + absent(members)
        judgement = judge(compared, grid, missing)

    # The job's clock starts with the earliest file's.
    zero = min(clocks[member.source].offset for member in compared)
    own = reference.summary.window
    start, end = (grid.start, grid.end) if grid else (own.start_ns, own.end_ns)
    steps = grid.steps if grid else []
    rows = {member.name: row for row, member in enumerate(compared)}
    rates = [rate for member in members if (rate := member.summary.rate)]
    return Ranks(
        window=Window(
            "steps" if steps else "gpu" if own.kind == "gpu" else "range",
            start - zero,
            end - zero,
            own.steps_left_out if steps else 0,
        ),
        warnings=[
            *(Notice("unreadable_rank", each.error) for each in unreadable),
            *notices,
            *judgement.warnings,
            *strays,
            *_job_notices(members, compared, clocks),
            *_rank_notices(members),
        ],
        verdict=judgement.verdict,
        summary=judgement.summary,
        clock=min((clocks[m.source].basis for m in compared), key=_WEAKEST_FIRST.index),
        step_count=len(steps) or None,
        steps_per_s=min(rates, default=None),
        straggler=judgement.straggler,
        ranks=[
            _rank(m, clocks[m.source], zero, grid, rows.get(m.name), judgement.inferred)
            for m in members
        ],
        unreadable=list(unreadable),
        steps=steps[:MOST_STEPS],
    )


def _clocks(members: list[Member], reference: Member) -> dict[str, Clock]:
    clocks = {reference.source: Clock(0, "shared")}
    for member in members:
        if member.source not in clocks:
            clocks[member.source] = align(member.summary, reference.summary)
    return clocks


def _rank(
    member: Member, clock: Clock, zero: int, grid: Grid | None, row: int | None, inferred: bool
) -> Rank:
    summary, by_step = member.summary, None
    if grid and grid.starts is not None and row is not None:
        waiting = grid.waiting[row] + inferred * grid.blocked[row]
        parts = (grid.length[row], grid.compute[row], waiting, grid.starts[row])
        by_step = StepFigures(*(part[:MOST_STEPS].tolist() for part in parts))
    return Rank(
        **vars(summary.budget),
        name=member.name,
        file=summary.file,
        source=member.source,
        pid=summary.pid,
        rank=member.rank,
        gpu=summary.gpu,
        window=summary.window,
        clock_offset_ns=None if row is None or clock.basis == "unaligned" else clock.offset - zero,
        step_count=len(summary.step_names) or None,
        steps_per_s=summary.rate,
        communication_hidden_ns=summary.hidden_ns,
        waiting_ns=summary.waiting_ns + inferred * summary.blocked_ns,
        verdict=summary.verdict,
        summary=summary.summary,
        by_step=by_step,
    )


def _job_notices(
    members: list[Member], compared: list[Member], clocks: dict[str, Clock]
) -> list[Notice]:
    notices = []
    if twins := repeated(members):
        message = (
            f"Several files give one rank number: {listing(twins)}. If they are different runs "
            "or profiling cycles, name the files of one."
        )
        notices.append(Notice("repeated_ranks", message))
    if count := absent(members):
        message = f"Going by their numbers, {plural(count, 'rank')} or more of the job are missing."
        notices.append(Notice("missing_ranks", message))
    own = [clocks[member.source] for member in compared]
    if loose := [m.name for m in compared if clocks[m.source].basis == "unaligned"]:
        message = (
            "Lined up by the start of their windows, as nothing shows that they ran with the "
            f"rest: {listing(loose)}. Check that all files come from one run."
        )
        notices.append(Notice("clocks_unaligned", message))
    skews = [0, *(c.skew for c in own if c.skew is not None and c.basis != "unaligned")]
    if (skew := int(np.ptp(skews))) >= _SKEW_NS:
        message = f"The files' clocks are up to {duration(skew)} apart. That is corrected"
        if any(clock.basis == "steps" for clock in own):
            message += " by the steps' numbers alone, so check that all files come from one run"
        notices.append(Notice("clock_skew", message + "."))
    return notices


def _rank_notices(members: list[Member]) -> list[Notice]:
    """Each kind once, in the words of the first rank that has it."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for member in members:
        for warning in member.summary.warnings:
            found[warning.id].setdefault(member.name, warning.message)
    notices = []
    for id_, messages in found.items():
        (name, message), *rest = messages.items()
        if len(messages) < len(members) or len(set(messages.values())) > 1:
            more = f" (and {len(rest):,} more)" if rest else ""
            message = f"{name}{more}: {message}"
        notices.append(Notice(id_, message))
    return notices


def choose_reference(members: list[Member]) -> Member:
    """The middle one in time, so that a stray is not what the rest are held against."""
    ordered = sorted(
        [member for member in members if member.summary.uses_nccl] or members,
        key=lambda member: (member.summary.epoch_ns or 0) + member.summary.window.start_ns,
    )
    return ordered[(len(ordered) - 1) // 2]


def without_strays(
    members: list[Member], reference: RankSummary, clocks: dict[str, Clock]
) -> tuple[list[Member], list[Notice]]:
    kept, apart, silent = [], [], []
    for member in members:
        if _recorded_apart(member.summary, reference, clocks[member.source]):
            apart.append(member.name)
        elif reference.uses_nccl and not member.summary.uses_nccl:
            silent.append(member.name)
        else:
            kept.append(member)
    notices = []
    if apart:
        message = f"Not compared, having recorded other steps at another time: {listing(apart)}."
        notices.append(Notice("ranks_apart", message))
    if silent:
        message = (
            f"Not compared, showing no NCCL kernel where others do: {listing(silent)}. That is "
            "another program, a rank that hangs, or NCCL inside a CUDA graph."
        )
        notices.append(Notice("ranks_without_nccl", message))
    return kept, notices


def _recorded_apart(summary: RankSummary, reference: RankSummary, clock: Clock) -> bool:
    """Both the steps and the clocks say so. Either alone may mislead."""
    other_numbers = (
        summary.numbered and reference.numbered and shift_by_name(summary, reference) is None
    )
    if summary.epoch_ns is None or reference.epoch_ns is None:
        return other_numbers
    if overlaps(summary, reference, summary.epoch_ns - reference.epoch_ns):
        return False
    if other_numbers:
        return True
    if clock.basis in ("shared", "collectives") or not (summary.steps and reference.steps):
        return False
    return unlike_paces([summary.steps.times, reference.steps.times])
