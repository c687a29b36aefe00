"""The traces that a folder stands for, in every command."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from os.path import getmtime
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.units import plural
from nsysan._formats.registry import ENDINGS, ending_of, stem
from nsysan._formats.sniffing import read_head, refuse_other_export, unreadable
from nsysan._model.events import Notice, Profiler

# As `tensorboard_trace_handler` names each profiling cycle.
_CYCLE = re.compile(r"(?P<worker>.+)\.(?P<time>\d+)\.pt\.trace\.json(\.\w+)?")
_TRACE_KEY = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties|ph)"')
_COPYING_S = 60  # files that were copied together are about this far apart at most


def traces_in(folder: Path) -> list[Path]:
    """Each recording once. Failing any here, those one level down: of hosts, or of runs."""
    try:
        here = _named(folder)
        inner = (p for p in sorted(folder.iterdir()) if p.is_dir() and p.name[0] != ".")
        found = _telling(here)
        deeper = [] if found else [file for each in inner for file in _named(each)]
    except OSError as error:
        raise unreadable(folder, error) from error
    found = found or _telling(deeper) or _plausible(here) or _plausible(deeper)
    if not found:
        refuse_other_export(folder)
        raise NsysanError(
            f"{folder} is a folder with no trace in it. "
            "Give a .sqlite, .nsys-rep or PyTorch Profiler .json file, or a folder of those."
        )
    return _once_each(found)


def choose(path: Path) -> tuple[Path, list[Notice]]:
    """The one file that a path stands for: itself, a folder's only trace, or its newest cycle."""
    if not os.path.isdir(path):
        return path, []
    if len(found := traces_in(path)) == 1:
        return found[0], _stale(found)
    cycles = {file: match for file in found if (match := _CYCLE.fullmatch(file.name))}
    workers = {(file.parent, match["worker"]) for file, match in cycles.items()}
    if len(cycles) < len(found) or len(workers) > 1:
        raise NsysanError(
            f"{path} holds {len(found)} traces, such as {found[0].name} and {found[-1].name}. "
            f"Name one, or if they are the ranks of one job, run `nsysan ranks {path}`."
        )
    newest = max(found, key=lambda file: int(cycles[file]["time"]))
    message = (
        f"The folder holds {len(found)} profiling cycles. This is the newest, {newest.name}; "
        "name a file for another."
    )
    return newest, [Notice("newest_cycle", message)]


def repeats(path: Path) -> list[Path]:
    """The runs that a path stands for. Two profilers slow a job differently, so only one counts."""
    if not os.path.isdir(path):
        return [path]
    found = traces_in(path)
    best = _identity(min(found, key=_preference))[2]
    return [file for file in found if _identity(file)[2] == best]


def rank_files(paths: Sequence[Path]) -> tuple[dict[str, Path], list[Notice]]:
    """Absolute paths, each under the shortest label that tells it from the rest."""
    if not paths:
        raise NsysanError("Give a folder of per-rank traces, or the traces themselves.")
    files, notices = [], []
    for path in paths:
        if os.path.isdir(path):
            found, said = _one_cycle(traces_in(path))
            files += found
            notices += [*said, *_stale(found)]
        else:
            files.append(path)
    files = _once_each([file.absolute() for file in files])
    if len({file.name for file in files}) == len(files):
        return {file.name: file for file in files}, notices
    root = os.path.commonpath(files)
    return {str(file.relative_to(root)): file for file in files}, notices


def _named(folder: Path) -> list[Path]:
    named = (p for p in folder.iterdir() if ending_of(p.name) and p.name[0] != ".")
    return sorted(p for p in named if p.is_file() and ".perfetto." not in p.name)


def _telling(files: list[Path]) -> list[Path]:
    return [file for file in files if (ending := ending_of(file.name)) and ending.telling]


def _plausible(files: list[Path]) -> list[Path]:
    """Not settings or metrics. A file that cannot be read stays, so that it is reported."""

    def is_other(file: Path) -> bool:
        with suppress(NsysanError):
            head = read_head(file).unpacked.replace(b"\0", b"")
            return bool(head.strip()) and not _TRACE_KEY.search(head)
        return False

    return [file for file in files if not is_other(file)]


def _identity(file: Path) -> tuple[Path, str, Profiler | None]:
    ending = ending_of(file.name)
    return file.parent, stem(file.name), ENDINGS[ending].profiler if ending else None


def _preference(file: Path) -> int:
    return [*ENDINGS, None].index(ending_of(file.name))


def _once_each(files: list[Path]) -> list[Path]:
    """A report and its export, scrubbed or not, are one recording."""
    forms = defaultdict(list)
    for file in files:
        forms[_identity(file)].append(file)
    return [min(each, key=_preference) for each in forms.values()]


def _stale(files: list[Path]) -> list[Notice]:
    """Recording again replaces a report, but not the export that is read in its place."""
    for file in files:
        with suppress(OSError):
            report = file.with_suffix(".nsys-rep")
            if file.suffix == ".sqlite" and getmtime(report) > getmtime(file) + _COPYING_S:
                message = (
                    f"{file.name} was read, but is older than {report.name}. If the job was "
                    "recorded again, name the .nsys-rep files."
                )
                return [Notice("stale_export", message)]
    return []


def _one_cycle(files: list[Path]) -> tuple[list[Path], list[Notice]]:
    """A repeating profiler schedule leaves several files a rank. Take the last that all wrote."""
    cycles: dict[tuple[Path, str], list[tuple[int, Path]]] = defaultdict(list)
    others = []
    for file in files:
        if match := _CYCLE.fullmatch(file.name):
            cycles[file.parent, match["worker"]].append((int(match["time"]), file))
        else:
            others.append(file)
    counts = [len(each) for each in cycles.values()]
    # One worker's files are told apart by their number alone, which may then be the rank.
    if len(counts) < 2 or max(counts) == 1:
        return files, []
    message = (
        f"The folder holds up to {plural(max(counts), 'profiling cycle')} a rank. This is number "
        f"{min(counts)}, the last that every rank wrote; name the files for another."
    )
    chosen = [sorted(each)[min(counts) - 1][1] for each in cycles.values()]
    return [*others, *chosen], [Notice("newest_cycle", message)]
