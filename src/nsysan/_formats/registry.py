"""Every format, and which of them a file has."""

from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._formats.format import Ending, Format
from nsysan._formats.nsys.format import EXPORT, PACKED_EXPORT, PACKED_REPORT, REPORT
from nsysan._formats.pytorch.format import TRACE
from nsysan._formats.sniffing import complaint, read_head, refuse_other_export, unreadable
from nsysan._model.events import Events

# Of several forms of one recording, the earlier is read.
FORMATS = (EXPORT, PACKED_EXPORT, REPORT, PACKED_REPORT, TRACE)
ENDINGS = {ending: each for each in FORMATS for ending in each.endings}


def sniff(path: Path) -> Format:
    """By content, whatever the name."""
    head = read_head(path)
    refuse_other_export(path, head.unpacked)
    if found := next((each for each in FORMATS if each.sniff(head)), None):
        return found
    raise NsysanError(f"{path} {complaint(head)}")


def read(path: Path, span: tuple[int, int] | None = None) -> Events:
    """Read a file that needs no converting. Events far from `span` may be left out."""
    try:
        return sniff(path).read(path, span)
    except OSError as error:
        raise unreadable(path, error) from error


def ending_of(name: str) -> Ending | None:
    fitting = (ending for ending in ENDINGS if name.endswith(ending.text))
    return max(fitting, key=lambda ending: len(ending.text), default=None)


def stem(name: str) -> str:
    """What all forms of one recording are called."""
    ending = ending_of(name)
    return name.removesuffix(ending.text) if ending else name
