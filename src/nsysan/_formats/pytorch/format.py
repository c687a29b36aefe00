"""The JSON trace of PyTorch Profiler."""

import json
from pathlib import Path

from nsysan._formats.format import Ending, Format, Head
from nsysan._formats.packing import packed
from nsysan._formats.profilers import PYTORCH
from nsysan._model.events import Events


def _is_json(head: Head) -> bool:
    text = head.unpacked.decode(json.detect_encoding(head.unpacked), errors="replace")
    return text.lstrip().startswith(("{", "["))


def _read(path: Path, span: tuple[int, int] | None) -> Events:
    from nsysan._formats.pytorch.reader import read_trace  # late, as it loads libraries of its own

    return read_trace(path)


_ENDINGS = (
    Ending(".pt.trace.json", 1),
    *map(Ending, packed(".pt.trace.json")),
    Ending(".json", 1, telling=False),
    *(Ending(text, telling=False) for text in packed(".json")),
)
TRACE = Format(PYTORCH, _ENDINGS, _is_json, _read)
