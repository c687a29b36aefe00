"""The files that hold a job's ranks, each once."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from os.path import getmtime
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.units import plural
from nsysan._formats.folders import traces_in
from nsysan._formats.sniffing import unreadable
from nsysan._model.events import Notice

# Forms of one recording, the quickest to read first.
_NSYS = (".sqlite", ".scrubbed.sqlite", ".nsys-rep", ".qdrep")
_JSON = (".json", ".json.gz")
_COPYING_S = 60  # files that were copied together are about this far apart at most
_CYCLE = re.compile(r"(?P<worker>.+)\.(?P<time>\d+)\.pt\.trace\.json(\.gz)?")


def rank_files(paths: Sequence[Path]) -> tuple[dict[str, Path], list[Notice]]:
    """Absolute paths, each under the shortest label that tells it from the rest."""
    if not paths:
        raise NsysanError("Give a folder of per-rank traces, or the traces themselves.")
    files, notices = [], []
    for path in paths:
        if os.path.isdir(path):
            found, said = _one_cycle(_once_each(_in_folder(path)))
            files += found
            notices += [*said, *_stale(found)]
        else:
            files.append(path)
    files = _once_each([file.absolute() for file in files])
    if len({file.name for file in files}) == len(files):
        return {file.name: file for file in files}, notices
    root = os.path.commonpath(files)
    return {str(file.relative_to(root)): file for file in files}, notices


def _in_folder(folder: Path) -> list[Path]:
    try:
        found = _traces(folder)
        if all(map(_is_plain_json, found)):  # perhaps a folder for each host or rank
            inner = (p for p in sorted(folder.iterdir()) if p.is_dir() and p.name[0] != ".")
            deeper = [file for each in inner for file in _traces(each)]
            found = [file for file in deeper if not _is_plain_json(file)] or found or deeper
    except OSError as error:
        raise unreadable(folder, error) from error
    if not found:
        raise NsysanError(
            f"{folder} is a folder with no trace in it. Give one with a .sqlite, .nsys-rep or "
            "PyTorch Profiler .json file for each rank."
        )
    return found


def _traces(folder: Path) -> list[Path]:
    found = [file for file in traces_in(folder) if ".perfetto." not in file.name]
    # Beside traces, other JSON files are settings and metrics.
    return [file for file in found if not _is_plain_json(file)] or found


def _is_plain_json(file: Path) -> bool:
    return file.name.endswith(_JSON) and ".pt.trace." not in file.name


def _once_each(files: list[Path]) -> list[Path]:
    best: dict[tuple[Path, str, bool], tuple[int, Path]] = {}
    for file in files:
        endings = [ending for ending in (*_NSYS, *_JSON) if file.name.endswith(ending)]
        ending = max(endings, key=len, default="")
        key = file.parent, file.name.removesuffix(ending), ending in _NSYS
        form = (*_NSYS, *_JSON, "").index(ending), file
        best[key] = min(best.get(key, form), form)
    return [file for _, file in best.values()]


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
