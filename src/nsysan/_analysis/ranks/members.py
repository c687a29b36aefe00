"""The ranks of a job, named and in order."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nsysan._analysis.ranks.summary import RankSummary

RANK_IN_NAME = re.compile(r"rank[-_.= ]?(\d{1,7})(?!\d)", re.IGNORECASE)
_MOST_LISTED = 4


@dataclass(frozen=True)
class Member:
    name: str
    rank: int | None
    source: str  # the members of one source share a clock
    summary: RankSummary


def enrol(sources: Sequence[tuple[str, list[RankSummary]]]) -> list[Member]:
    """Takes each file's summaries under a label that no other file has."""
    members = []
    for source, summaries in sources:
        pids = Counter(summary.pid for summary in summaries)
        for summary in summaries:
            words = [source] if len(sources) > 1 or len(summaries) == 1 else []
            words += [f"pid {summary.pid}"] * (len(pids) > 1)
            words += [f"GPU {summary.device}"] * (pids[summary.pid] > 1)
            rank = summary.rank
            if rank is None and len(summaries) == 1 and (said := RANK_IN_NAME.search(source)):
                rank = int(said[1])
            members.append(Member(" ".join(words), rank, source, summary))
    numbers = {member.rank for member in members}
    if None in numbers or len(numbers) < len(members):
        return sorted(members, key=lambda member: _natural(member.name))
    named = [Member(f"rank {m.rank}", m.rank, m.source, m.summary) for m in members]
    return sorted(named, key=lambda member: member.rank or 0)


def absent(members: list[Member]) -> int:
    """How many numbers the ranks skip."""
    numbers = {member.rank for member in members if member.rank is not None}
    return max(numbers) + 1 - len(numbers) if len(numbers) == len(members) else 0


def repeated(members: list[Member]) -> list[str]:
    """The names of those that share a number."""
    counts = Counter(member.rank for member in members if member.rank is not None)
    return [m.name for m in members if m.rank is not None and counts[m.rank] > 1]


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else "")


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name
