"""The sides of a comparison: each a trace, or a folder of repeated runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nsysan._analysis.compare.comparison import compare_runs
from nsysan._base.errors import NsysanError
from nsysan._model.options import Options
from nsysan._results.comparison import Comparison
from nsysan._session.session import Session

_REPORTS = (".nsys-rep", ".qdrep")


@dataclass(frozen=True)
class Side:
    name: str
    sessions: list[Session]


def open_sides(
    paths: Sequence[Path], options: Options, nsys: str | None = None, cache: bool = True
) -> list[Side]:
    """Nothing is read yet."""
    names = [path.name or str(path) for path in paths]
    return [
        Side(
            name if names.count(name) == 1 else str(path),
            [Session(run, options, nsys, cache) for run in _runs(path)],
        )
        for name, path in zip(names, paths, strict=True)
    ]


def compare(sides: Sequence[Side], max_slowdown: float | None = None) -> Comparison:
    if len(sides) < 2:
        raise NsysanError("A comparison needs two traces or more. For one, use `nsysan diagnose`.")
    if max_slowdown is not None and len(sides) != 2:
        raise NsysanError("--max-slowdown takes two sides, BASE and NEW. Put repeats in folders.")
    if max_slowdown is not None and not 0 <= max_slowdown < 100:
        raise NsysanError(f"--max-slowdown is a percentage from 0 to 100, not {max_slowdown}.")
    runs = []
    for side in sides:
        summaries = []
        for session in side.sessions:
            summaries.append(session.summary)
            session.release()
        runs.append((side.name, summaries))
    return compare_runs(runs, max_slowdown)


def _runs(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    # A report and its export, scrubbed or not, are one run.
    runs = {file.stem: file for file in files if file.suffix in _REPORTS}
    runs |= {f.stem.removesuffix(".scrubbed"): f for f in files if f.suffix == ".sqlite"}
    profiled = [
        f for f in files if f.name.endswith((".json", ".json.gz")) and ".perfetto." not in f.name
    ]
    if found := sorted(runs.values()) or profiled:
        return found
    raise NsysanError(f"{path} holds no traces. `nsysan profile --repeat N` fills such a folder.")
