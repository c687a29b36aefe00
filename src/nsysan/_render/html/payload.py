"""A timeline as the page's scripts read it: gzipped JSON in base64, times from its start."""

import base64
import gzip
import json
from collections import Counter
from typing import Any

import numpy as np

from nsysan._render.console import printable
from nsysan._render.html import words
from nsysan._render.html.content import HeatMap
from nsysan._render.html.ranks import RankLink
from nsysan._render.timeline.model import OWN_COLOR, RANGE, TONES, Cover, Extent, Lane, Timeline
from nsysan._results.ranks import Ranks

_OWN_COLORS = 48  # each costs the browser a plotly trace
_SHORT, _FULL = 200, 600


def pack(data: object) -> str:
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def shorten(text: str, limit: int = _FULL) -> str:
    return printable(text if len(text) <= limit else text[: limit - 1] + "…")


def timeline_data(timeline: Timeline) -> dict[str, Any]:
    origin, own = int(timeline.edges[0]), _own_colors(timeline)
    codes = {tone: code for code, tone in enumerate([*range(OWN_COLOR), *own])}
    outside = ~timeline.detail.contains(timeline.edges[:-1])

    def stretch(of: Extent | None) -> dict[str, Any] | None:
        if of is None:
            return None
        name = of.name and shorten(of.name, _SHORT)
        return {"name": name, "start": of.start - origin, "end": of.end - origin}

    def lane(of: Lane) -> dict[str, Any]:
        marks = of.marks
        return {
            "kind": of.kind,
            "label": of.label,
            "delta": np.diff(marks.start, prepend=origin).tolist(),
            "length": (marks.end - marks.start).tolist(),
            "name": marks.name.tolist(),
            "tone": [codes.get(tone, RANGE) for tone in marks.tone.tolist()],
            "bytes": marks.bytes.tolist() if marks.bytes.any() else None,
            "cover": _cover({tone: ns * outside for tone, ns in of.cover.items()}),
        }

    steps = timeline.steps
    return {
        "origin": origin,
        "device": timeline.device,
        "edges": (timeline.edges - origin).tolist(),
        "detail": (np.stack([timeline.detail.start, timeline.detail.end], 1) - origin).tolist(),
        "complete": timeline.complete,
        "tones": TONES + [f"#{tone - OWN_COLOR:06x}" for tone in own],
        "names": [[shorten(short, _SHORT), shorten(full)] for short, full in timeline.names],
        "groups": [
            {
                "title": shorten(group.title),
                "device": group.device,
                "gpus": group.feeds or [group.device],
                "lanes": list(map(lane, group.lanes)),
            }
            for group in timeline.groups
        ],
        "overview": _cover(timeline.overview),
        "typical": stretch(timeline.typical),
        "worst": stretch(timeline.worst),
        "steps": steps
        and {
            "edges": (steps.edges - origin).tolist(),
            "counts": steps.counts.tolist(),
            "names": [shorten(name, _SHORT) for name in steps.names],
            "longest": steps.longest.tolist(),
            "cover": _cover(steps.cover),
        },
    }


def heat_data(heat: HeatMap, job: Ranks, links: list[RankLink]) -> dict[str, Any]:
    origins = {link.rank.name: link.origin for link in links}
    return {
        "ranks": [shorten(name, _SHORT) for name in heat.ranks],
        "steps": [shorten(name, _SHORT) for name in heat.steps],
        "straggler": job.straggler and shorten(job.straggler.name, _SHORT),
        "rows": [at for at, rank in enumerate(job.ranks) if rank.by_step],
        "tone": words.waiting_tone(job),
        "edges": [
            None if origins[name] is None else (edges - origins[name]).tolist()
            for name, edges in zip(heat.ranks, heat.edges, strict=True)
        ],
        "waiting": heat.waiting_ns.tolist(),
        "compute": heat.compute_ns.tolist(),
        "length": heat.length_ns.tolist(),
    }


def _cover(cover: Cover) -> dict[str, list[int]]:
    return {TONES[tone]: ns.tolist() for tone, ns in cover.items() if ns.any()}


def _own_colors(timeline: Timeline) -> list[int]:
    counts: Counter[int] = Counter()
    for group in timeline.groups:
        for lane in group.lanes:
            counts.update(lane.marks.tone[lane.marks.tone >= OWN_COLOR].tolist())
    return [tone for tone, _ in counts.most_common(_OWN_COLORS)]
