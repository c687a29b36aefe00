"""The trace that a folder stands for."""

import re
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._formats.sniffing import unreadable
from nsysan._model.events import Notice

# As `tensorboard_trace_handler` names each profiling cycle.
_CYCLE = re.compile(r"(?P<worker>.+)\.(?P<time>\d+)\.pt\.trace\.json(\.gz)?")
_PYTORCH = (".pt.trace.json", ".pt.trace.json.gz")
_OTHERS = (".sqlite", ".nsys-rep", ".qdrep", ".json", ".json.gz")


def choose(folder: Path) -> tuple[Path, list[Notice]]:
    """The file that a path stands for: itself, a folder's only trace, or its newest cycle."""
    try:
        if not folder.is_dir():
            return folder, []
        found = traces_in(folder)
    except OSError as error:
        raise unreadable(folder, error) from error
    if not found:
        raise NsysanError(
            f"{folder} is a folder with no trace in it. "
            "Give a .sqlite, .nsys-rep or PyTorch Profiler .json file."
        )
    if len(found) == 1:
        return found[0], []
    cycles = {path: match for path in found if (match := _CYCLE.fullmatch(path.name))}
    workers = {(path.parent, match["worker"]) for path, match in cycles.items()}
    if len(cycles) < len(found) or len(workers) > 1:
        raise NsysanError(
            f"{folder} holds {len(found)} traces, such as {found[0].name} and {found[-1].name}. "
            f"Name one, or if they are the ranks of one job, run `nsysan ranks {folder}`."
        )
    newest = max(found, key=lambda path: int(cycles[path]["time"]))
    message = (
        f"The folder holds {len(found)} profiling cycles. This is the newest, {newest.name}; "
        "name a file for another."
    )
    return newest, [Notice("newest_cycle", message)]


def traces_in(folder: Path) -> list[Path]:
    """By name. TensorBoard keeps each run in a subfolder, so look one level down as well."""
    files = _files(folder, _PYTORCH + _OTHERS)
    if not any(path.name.endswith(_PYTORCH) for path in files):
        deeper = [p for p in sorted(folder.glob("*/*.pt.trace.json*")) if p.name.endswith(_PYTORCH)]
        if all(path.suffix in (".json", ".gz") for path in files) and deeper:
            return deeper
        return files
    # Beside named traces, other JSON files are settings and metrics.
    return [p for p in files if p.name.endswith(_PYTORCH) or p.suffix not in (".json", ".gz")]


def _files(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    named = (p for p in folder.iterdir() if p.name.endswith(endings) and p.name[0] != ".")
    return sorted(path for path in named if path.is_file())
