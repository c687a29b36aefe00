from rich.console import Console
from rich.text import Text

from nsysan._base.units import duration, figure, percent, plural
from nsysan._render import phrases
from nsysan._render.console import stdout
from nsysan._render.terminal import parts
from nsysan._results.ranks import Rank, Ranks, Straggler

_MOST_ROWS = 24
_CLOCKS = {
    "shared": "one clock",
    "collectives": "clocks aligned on collectives",
    "session_start": "clocks aligned by session start",
    "steps": "clocks aligned on steps",
    "unaligned": "clocks not aligned",
}


def show(result: Ranks) -> None:
    console = stdout()
    parts.hanging(console, "", _title(result))
    parts.hanging(console, "", f"{phrases.window(result.window)}; {_CLOCKS[result.clock]}", "dim")
    console.print()
    parts.hanging(console, "", result.summary, "bold")
    if result.straggler:
        parts.hanging(console, "", phrases.straggler_cost(result))
    console.print()
    _ranks(console, result)
    if result.straggler:
        _straggler(console, result.straggler)


def _title(result: Ranks) -> str:
    facts = [plural(len(result.ranks), "rank")]
    if result.unreadable:
        facts.append(f"{plural(len(result.unreadable), 'file')} unreadable")
    if result.step_count:
        facts.append(plural(result.step_count, "step"))
    if rate := result.steps_per_s:
        facts.append(f"{figure(rate)} steps/s ({duration(1e9 / rate)} a step)")
    return " · ".join(facts)


def _ranks(console: Console, result: Ranks) -> None:
    ranks, late = result.ranks, result.straggler.name if result.straggler else None
    if len(ranks) > _MOST_ROWS:
        ordered = sorted(ranks, key=lambda r: (r.name != late, r.waiting_ns / max(r.total_ns, 1)))
        ranks = ordered[: _MOST_ROWS // 2] + ordered[-_MOST_ROWS // 6 :]
    nccl = any(rank.communication_ns + rank.communication_hidden_ns for rank in result.ranks)
    stepped = all(rank.window.kind == "steps" for rank in result.ranks)
    talk = ["exposed", "hidden"] if nccl else []
    # Where no rank shows a wait, the trace may be unable to.
    seen = nccl or any(rank.waiting_ns for rank in result.ranks)
    header = ["", "steps/s", "compute", *talk, "copy", "idle", "waiting", "verdict"]
    rows = [_row(rank, nccl, seen, stepped, rank.name == late) for rank in ranks]
    parts.table(console, header, rows, right=range(1, len(header) - 1), shrink=(0,))
    notes = ["Times are per step." if stepped else "Times are totals."]
    if nccl:
        notes.append("Exposed and hidden are NCCL's time without and with compute beside it.")
    notes.append("Waiting is the share of time in exposed NCCL, or idle for another rank.")
    if len(ranks) < len(result.ranks):
        notes.append(f"These wait least and most; --csv lists all {len(result.ranks):,}.")
    parts.hanging(console, "  ", " ".join(notes), "dim")


def _row(rank: Rank, nccl: bool, seen: bool, stepped: bool, late: bool) -> list[str | Text]:
    talk = [rank.communication_ns, rank.communication_hidden_ns] if nccl else []
    times = [rank.compute_ns, *talk, rank.copy_ns, rank.idle_ns]
    count = rank.step_count if stepped and rank.step_count else 1
    waiting = percent(rank.waiting_ns / max(rank.total_ns, 1)) if seen else phrases.UNKNOWN
    return [
        rank.name,
        figure(rank.steps_per_s) if rank.steps_per_s else phrases.UNKNOWN,
        *(duration(ns / count) for ns in times),
        Text(waiting, "bold red" if late else ""),
        rank.verdict,
    ]


def _straggler(console: Console, late: Straggler) -> None:
    console.print()
    known = [fact for fact in (late.file, f"pid {late.pid}") if fact not in late.name]
    parts.hanging(console, "", " · ".join([late.name, *known]), "bold")
    parts.hanging(console, "  ", late.doing)
    for line in late.evidence:
        parts.hanging(console, "  - ", line)
    for location in late.locations:
        parts.hanging(console, "  At ", location)
    for each in late.advice[:1]:
        parts.hanging(console, "  Fix: ", each.text)
        parts.code(console, 4, each.code)
    if late.excess:
        console.print()
        stepped = late.cost_per_step_ns is not None
        rows = [
            [each.name, each.kind, "+" + duration(each.extra_per_step_ns or each.extra_ns)]
            for each in late.excess
        ]
        header = ["against the other ranks", "", "a step" if stepped else "time"]
        parts.table(console, header, rows, right=(2,), shrink=(0,))
