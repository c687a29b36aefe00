"""What a program did from its first line to its last, cut short, and how two such runs differ."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import libcst as cst
from libcst import matchers

from nsysan._base.units import percent
from nsysan._capture.hook.facts import Line
from nsysan._tune.draft import location
from nsysan._tune.judge import distance_of
from nsysan._tune.source import SourceFile, Sources

_EQUAL = {
    "samples": "It gives other samples in {}.",
    "rates": "It has another learning rate in {}.",
}
# Wider than for the first five steps, as runs drift apart.
_CLOSE = {"losses": ("Its losses", 0.08), "updates": ("The changes of its weights", 0.25)}


class RunRecord:
    def __init__(self, failure: str | None, notes: list[str]) -> None:
        self._noted: dict[str, dict[str, Any]] = defaultdict(dict)
        for aspect, key, value in map(json.loads, notes):
            self._noted[aspect][key] = value
        #: Continues a sentence about the run. None: it reached its last line.
        self.ending: str | None = failure or self._noted["end"].get("given up")
        #: Whether it loaded a state on a second start.
        self.resumed = "resumed" in self._noted["end"]

    def faults(self, untouched: "RunRecord") -> dict[str, str]:
        """By aspect. A prefetcher takes a batch more, so only what both noted is compared."""
        found = {}
        sooner = len(self._noted["losses"]) < len(untouched._noted["losses"])
        if self.ending and (not untouched.ending or (sooner and self.ending != untouched.ending)):
            found["end"] = f"It {self.ending}"
        # Not one by one: whether a model is the best so far can hang on its rounding.
        saved, before = ({*map(tuple, each._noted["saves"].values())} for each in (self, untouched))
        if not untouched.ending and (saved - before or (before and not saved)):
            found["saves"] = "What it saves has other keys, shapes or types."
        for aspect, words in _EQUAL.items():
            for key, ours, theirs in self._shared(untouched, aspect):
                if ours != theirs:
                    found.setdefault(aspect, words.format(key))
        for aspect, (what, allowed) in _CLOSE.items():
            pairs = [each[1:] for each in self._shared(untouched, aspect) if math.isfinite(each[2])]
            ours, theirs = [each[0] for each in pairs], [each[1] for each in pairs]
            if not all(map(math.isfinite, ours)):
                found[aspect] = f"{what} become NaN or infinite."
            elif (off := distance_of(ours, theirs)) > allowed:
                found[aspect] = (
                    f"{what} are {percent(off)} off, where {percent(allowed)} is allowed."
                )
        return found

    def idle_gradients(self) -> list[str]:
        """Where a model in eval mode kept a graph that no backward pass followed."""
        found = (key.rpartition(":") for key, idle in self._noted["idle gradients"].items() if idle)
        return [location(Line(path, int(number))) for path, _, number in found]

    def unreached(self, sources: Sources, paths: list[str]) -> list[str]:
        return [each for path in paths for each in self._unreached(sources[path])]

    def _unreached(self, source: SourceFile) -> list[str]:
        """Each stretch of statements that calls something, and of which no line ran."""

        def ran(statement: cst.CSTNode) -> bool:
            return any(
                f"{source.path}:{n}" in self._noted["lines"] for n in source.lines(statement)
            )

        found: list[range] = []
        blocks = sorted(source.nodes(cst.IndentedBlock), key=lambda block: source.lines(block)[0])
        for body in (source.module.body, *(block.body for block in blocks)):
            stretches: Iterator[Sequence[cst.CSTNode]] = (
                list(group) for has_run, group in groupby(body, ran) if not has_run
            )
            for stretch in stretches:
                lines = range(source.lines(stretch[0])[0], source.lines(stretch[-1])[-1] + 1)
                calls = any(matchers.findall(each, matchers.Call()) for each in stretch)
                found += [lines] if calls and not any(lines[0] in each for each in found) else []
        return [
            location(Line(source.path, lines[0])) + f"-{lines[-1]}" * (len(lines) > 1)
            for lines in sorted(found, key=min)
        ]

    def _shared(self, other: "RunRecord", aspect: str) -> list[tuple[str, Any, Any]]:
        theirs = other._noted[aspect]
        return [
            (key, ours, theirs[key]) for key, ours in self._noted[aspect].items() if key in theirs
        ]
