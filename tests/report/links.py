"""Follow every link of a page, and hold where it landed against what it says."""

import html
import re
from pathlib import Path

from report.viewer import frames

from nsysan._base.units import duration
from nsysan._render.html.words import LABELS

_FOLLOW = Path(__file__).with_name("follow.js").read_text()
_WORK = {LABELS["copy"]: "mem(cpy|set)", LABELS["communication"]: "nccl"}
_CAPTIONS = {"Waiting": "Waiting", "Computing": "Computing", "Step length": "The length of a step"}


def follow_all(page):
    """The links that were followed, and those of them that went astray."""
    visits = page.page.evaluate(_FOLLOW)
    return visits, [visit for visit in visits if not _landed(visit)]


def _landed(visit):
    if "command" in visit:
        return visit["inSight"] and f"{visit['says']} has no timeline" in visit["text"]
    if "measure" in visit:
        return visit["caption"].startswith(_CAPTIONS[visit["says"]])
    if visit["landed"] != int(visit.get("run") or visit["home"] or visit["landed"]):
        return False
    if visit["isTab"]:
        return visit["label"] == visit["says"]
    if not visit["inSight"]:
        return False
    if "flame" in visit:
        return visit["focused"] == "flame" and (visit["chosen"] or "") == visit["flame"]
    if visit["focused"] != visit.get("at", "timeline"):
        return False
    if "find" in visit:
        return visit["matches"] != "No match" and _is_drawn(visit)
    if "start" in visit:
        return _is_outlined(visit)
    return "run" in visit or "at" in visit


def _is_drawn(visit):
    """A label on the timeline bears the row's name, or as much of it as fits."""
    name = visit["says"]
    if name in _WORK:
        return any(re.match(_WORK[name], label) for label in visit["drawn"])
    for label in visit["drawn"]:
        label = html.unescape(label).removeprefix("memcpy ")
        for text in (label, re.sub(r"\d+", "N", label)):
            if text.startswith(name) or (text.endswith("…") and name.startswith(text[:-1])):
                return True
    return False


def _is_outlined(visit):
    start, end = max(int(visit["start"]), 0), int(visit["end"])
    if "rank" in visit:
        named = not visit.get("run") or visit["label"] == visit["says"] or "pid" in visit["says"]
    else:  # a gap's row gives its length
        named = not visit["cells"] or duration(end - start) in visit["cells"]
    return (
        named
        and visit["outline"] == [start, end]
        and frames(visit["span"], start, end, max(2.1, 201 / (end - start)))
    )
