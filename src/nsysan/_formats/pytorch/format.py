"""The JSON trace of PyTorch Profiler."""

import json

from nsysan._formats.format import Ending, Format, Head, late
from nsysan._formats.packing import packed
from nsysan._formats.profilers import PYTORCH


def _is_json(head: Head) -> bool:
    text = head.unpacked.decode(json.detect_encoding(head.unpacked), errors="replace")
    return text.lstrip().startswith(("{", "["))


_ENDINGS = (
    Ending(".pt.trace.json", 1),
    *map(Ending, packed(".pt.trace.json")),
    Ending(".json", 1, telling=False),
    *(Ending(text, telling=False) for text in packed(".json")),
)
TRACE = Format(PYTORCH, _ENDINGS, _is_json, late("pytorch.reader:read_trace"))
