"""From the ranks' profiles to the result."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nsysan._analysis.ranks.clocks import Basis, Clock, align
from nsysan._analysis.ranks.grid import Grid, make_grid
from nsysan._analysis.ranks.judge import cannot_tell, judge
from nsysan._analysis.ranks.members import Member, absent, enrol, listing, repeated
from nsysan._analysis.ranks.profile import Profile
from nsysan._analysis.ranks.strays import choose_reference, without_strays
from nsysan._model import Notice
from nsysan._results.base import Window
from nsysan._results.ranks import Rank, Ranks, StepFigures, Unreadable
from nsysan._units import duration, plural

MOST_STEPS = 1000  # listed; all are compared
_SKEW_NS = 5_000_000
_WEAKEST_FIRST: list[Basis] = ["unaligned", "steps", "session_start", "collectives", "shared"]


def compare_ranks(
    sources: Sequence[tuple[str, list[Profile]]],
    unreadable: Sequence[Unreadable] = (),
    notices: Sequence[Notice] = (),
) -> Ranks:
    members = enrol(sources)
    reference = choose_reference(members)
    clocks = _clocks(members, reference)
    compared, strays = without_strays(members, reference.profile, clocks)
    grid = make_grid(
        [m.profile for m in compared], [clocks[m.source] for m in compared], reference.profile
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
    own = reference.profile.window
    start, end = (grid.start, grid.end) if grid else (own.start_ns, own.end_ns)
    steps = grid.steps if grid else []
    rows = {member.name: row for row, member in enumerate(compared)}
    rates = [rate for member in members if (rate := member.profile.rate)]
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
            clocks[member.source] = align(member.profile, reference.profile)
    return clocks


def _rank(
    member: Member, clock: Clock, zero: int, grid: Grid | None, row: int | None, inferred: bool
) -> Rank:
    profile, by_step = member.profile, None
    if grid and grid.steps and row is not None:
        waiting = grid.waiting[row] + inferred * grid.blocked[row]
        parts = (grid.length[row], grid.compute[row], waiting)
        by_step = StepFigures(*(part[:MOST_STEPS].tolist() for part in parts))
    return Rank(
        **vars(profile.budget),
        name=member.name,
        file=profile.file,
        pid=profile.pid,
        rank=member.rank,
        gpu=profile.gpu,
        window=profile.window,
        clock_offset_ns=None if row is None or clock.basis == "unaligned" else clock.offset - zero,
        step_count=len(profile.step_names) or None,
        steps_per_s=profile.rate,
        communication_hidden_ns=profile.hidden_ns,
        waiting_ns=profile.waiting_ns + inferred * profile.blocked_ns,
        verdict=profile.verdict,
        summary=profile.summary,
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
        for warning in member.profile.warnings:
            found[warning.id].setdefault(member.name, warning.message)
    notices = []
    for id_, messages in found.items():
        (name, message), *rest = messages.items()
        if len(messages) < len(members) or len(set(messages.values())) > 1:
            more = f" (and {len(rest):,} more)" if rest else ""
            message = f"{name}{more}: {message}"
        notices.append(Notice(id_, message))
    return notices
