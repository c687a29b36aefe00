"""The sides of a comparison: each a trace, or a folder of repeated runs."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nsysan._analysis.compare.comparison import compare_runs
from nsysan._base.errors import NsysanError
from nsysan._formats.folders import repeats
from nsysan._model.options import Options
from nsysan._results.comparison import Comparison
from nsysan._session.session import Session


class Side(NamedTuple):
    name: str
    runs: list[Path]


def find_sides(paths: Sequence[Path]) -> list[Side]:
    names = [path.name or str(path) for path in paths]
    # Equal names get only the folders that tell them apart: the rest may name a user.
    common = os.path.commonpath([path.absolute().parent for path in paths] or [Path()])
    return [
        Side(name if names.count(name) == 1 else os.path.relpath(path, common), repeats(path))
        for name, path in zip(names, paths, strict=True)
    ]


def compare_files(
    paths: Sequence[Path], options: Options, max_slowdown: float | None, max_growth: float | None
) -> Comparison:
    sides = find_sides(paths)
    if len(sides) < 2:
        raise NsysanError("A comparison needs two traces or more. For one, use `nsysan diagnose`.")
    for flag, limit in (("--max-slowdown", max_slowdown), ("--max-memory-growth", max_growth)):
        if limit is not None and len(sides) != 2:
            raise NsysanError(f"{flag} takes two sides, BASE and NEW. Put repeats in folders.")
    if max_growth is not None and not 0 <= max_growth < math.inf:
        raise NsysanError(f"--max-memory-growth is a percentage of 0 or more, not {max_growth}.")
    if max_slowdown is not None and not 0 <= max_slowdown < 100:
        raise NsysanError(f"--max-slowdown is a percentage from 0 to 100, not {max_slowdown}.")
    runs = [(name, [Session(run, options).summary() for run in runs]) for name, runs in sides]
    return compare_runs(runs, max_slowdown, max_growth)
