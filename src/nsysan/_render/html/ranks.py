"""Where on a page each rank of a job is to be seen."""

import shlex
from collections import Counter
from typing import NamedTuple

from nsysan._render.html.content import RunContent
from nsysan._results.ranks import Rank, Ranks


class RankLink(NamedTuple):
    rank: Rank
    origin: int | None  # of the timeline that shows it
    data: dict[str, object]  # the attributes that links.js follows


def job_clock(job: Ranks, run: RunContent) -> int | None:
    """When its timeline starts, on the clock that the ranks share."""
    offset = next(rank.clock_offset_ns for rank in job.ranks if rank.source == run.name)
    return None if offset is None else offset + int(run.timeline.edges[0])


def rank_links(job: Ranks, runs: list[RunContent], inside: RunContent | None) -> list[RankLink]:
    """The straggler first. `inside` is the one trace that holds them all, if there is one."""
    places = {run.name: at for at, run in enumerate(runs)}
    links: list[RankLink] = []
    seen: Counter[tuple[str, int]] = Counter()
    for rank in job.ranks:
        run = inside or (runs[places[rank.source]] if rank.source in places else None)
        data: dict[str, object] = {"data-rank": len(links)}
        if run is None:
            data["data-command"] = shlex.join(["nsysan", "report", f"./{rank.source}"])
            links.append(RankLink(rank, None, data))
            continue
        origin = int(run.timeline.edges[0])
        data["data-run"] = None if inside else places[rank.source] + 1
        # The ranks of one process come in the order of their GPUs.
        data["data-gpu"] = next(
            iter(run.gpus_of.get(rank.pid, [])[seen[rank.source, rank.pid] :]), None
        )
        seen[rank.source, rank.pid] += 1
        if steps := rank.by_step:
            ordered = sorted(zip(steps.length_ns, steps.start_ns, strict=True))
            length, start = ordered[len(ordered) // 2]
            data |= {
                "data-start": start - origin,
                "data-end": start + length - origin,
                "data-step": 1,
            }
        elif inside:
            data["data-at"] = "timeline"
        links.append(RankLink(rank, origin, data))
    late = job.straggler and job.straggler.name
    return sorted(links, key=lambda link: link.rank.name != late)
