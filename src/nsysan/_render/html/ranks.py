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


def rank_links(job: Ranks, runs: list[RunContent], inside: RunContent | None) -> list[RankLink]:
    """The straggler first. `inside` is the one trace that holds them all, if there is one."""
    places = {run.name: at for at, run in enumerate(runs)}
    links: list[RankLink] = []
    seen: Counter[tuple[str, int]] = Counter()
    for rank in job.ranks:
        run = inside or (runs[places[rank.file]] if rank.file in places else None)
        data: dict[str, object] = {"data-rank": len(links)}
        if run is None:
            data["data-command"] = shlex.join(["nsysan", "report", f"./{rank.file}"])
            links.append(RankLink(rank, None, data))
            continue
        origin = int(run.timeline.edges[0])
        data["data-run"] = None if inside else places[rank.file] + 1
        # The ranks of one process come in the order of their GPUs.
        data["data-gpu"] = next(
            iter(run.gpus_of.get(rank.pid, [])[seen[rank.file, rank.pid] :]), None
        )
        seen[rank.file, rank.pid] += 1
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
