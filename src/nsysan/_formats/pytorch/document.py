"""A trace as a series of small documents, so that it is never held whole.

The text is cut after an event and closed with one more, `_CUT`. If the parser then finds that one
last among the events, the cut was right.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from nsysan._base.errors import NsysanError
from nsysan._formats import packing
from nsysan._formats.limits import MAX_JSON_VALUE, MIB
from nsysan._formats.pytorch.mending import last_event_end, mend
from nsysan._formats.pytorch.schema import UNREADABLE, Document, Event

_PIECE = MIB // 2
_UP_TO_LAST_GAP = re.compile(rb'.*}(?=\s*,\s*{\s*["}])', re.DOTALL)
_CUT = "cut here"
_OPENING, _CLOSING = b'{"traceEvents":[{}', b',{"ph":"%b"}]}' % _CUT.encode()
_DECODER = msgspec.json.Decoder(Document[Event])
_REFUSED = (msgspec.DecodeError, UnicodeError, RecursionError)


class Share(NamedTuple):
    """The documents that one of several processes parses. They take turns."""

    number: int
    among: int


WHOLE = Share(0, 1)


class WrongCut(Exception):
    """The other shares have cut there too, so none can be trusted."""


def documents(path: Path, share: Share = WHOLE) -> Iterator[Document[Event]]:
    """Each has some of the events. The metadata is in the first or the last."""
    pieces = _utf8(path)
    text, ending, enough = next(pieces, b""), b"", 0
    if text.lstrip().startswith(b"["):
        text, ending = b'{"traceEvents":' + text, b"}"
    for turn, piece in enumerate(pieces):
        if share != WHOLE and (end := _last_gap(text)):
            if turn % share.among == share.number:
                yield _up_to_gap(text, end)
            text = _OPENING + text[end:]
        elif len(text) >= min(enough, MAX_JSON_VALUE):
            document, text = _split(text)
            enough = 0 if document else 2 * len(text)
            if document:
                yield document
            elif len(text) > MAX_JSON_VALUE:
                reason = f"one event, or the metadata, is over {MAX_JSON_VALUE // MIB} MiB"
                _whole(path, text, _past_limit(path, reason))
                raise not_a_trace(path)
        text += piece
    if share.number == 0:
        yield _whole(path, text.rstrip(b"\0") + ending, packing.truncated(path))


def _utf8(path: Path) -> Iterator[bytes]:
    pieces = packing.pieces(path, _PIECE)
    first = next(pieces, b"")
    pieces = chain([first], pieces)
    if (encoding := json.detect_encoding(first)) == "utf-8":
        return pieces
    return map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))


def _last_gap(text: bytes) -> int:
    """The last place between two objects, or 0. A cut after the opening would gain nothing."""
    gap = _UP_TO_LAST_GAP.match(text, len(_OPENING))
    return gap.end() if gap else 0


def _split(text: bytes) -> tuple[Document[Event] | None, bytes]:
    """The whole events, and the text to go on with."""
    if not (end := _last_gap(text)):
        return None, text
    if document := _up_to(text, end):
        return document, _OPENING + text[end:]
    # The gap lies inside an event, or the text is not JSON.
    mended = mend(text[:end])
    if (exact := last_event_end(mended)) > len(_OPENING) and (document := _up_to(mended, exact)):
        return document, _OPENING + mended[exact:] + text[end:]
    return None, text


def _up_to_gap(text: bytes, end: int) -> Document[Event]:
    if document := _up_to(text, end) or _up_to(mended := mend(text[:end]), len(mended)):
        return document
    raise WrongCut


def _up_to(text: bytes, end: int) -> Document[Event] | None:
    with suppress(*_REFUSED):
        document = _decode(b"".join([memoryview(text)[:end], _CLOSING]))
        if document.trace_events and document.trace_events.pop().ph == _CUT:
            return document
    return None


def _whole(path: Path, text: bytes, unfinished: NsysanError) -> Document[Event]:
    with suppress(*_REFUSED):
        return _decode(text)
    try:
        return _decode(mend(text))
    except RecursionError as error:
        raise _past_limit(path, "it nests hundreds of levels deep") from error
    except msgspec.ValidationError as error:
        raise not_a_trace(path) from error
    except msgspec.DecodeError as error:
        if "truncated" in str(error):  # msgspec has no class for this
            raise unfinished from error
        reason = re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error))
        raise damaged(path, f"it is not valid JSON ({reason})") from error


def _decode(text: bytes) -> Document[Event]:
    with suppress(msgspec.ValidationError):
        return _DECODER.decode(text)
    raw = msgspec.json.decode(text, type=Document[msgspec.Raw])
    events = [_event(each) for each in raw.trace_events or []]
    return Document(events, *msgspec.structs.astuple(raw)[1:])


def _event(text: msgspec.Raw) -> Event:
    """One with fields of impossible types costs that event, not the trace."""
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(text, type=Event)
    return Event("X", UNREADABLE) if b'"ph"' in bytes(text) else Event()


def not_a_trace(path: Path) -> NsysanError:
    return NsysanError(
        f"{path} is JSON, but not a PyTorch Profiler trace: it has no trace events. "
        "Write one with `prof.export_chrome_trace(...)`."
    )


def damaged(path: Path, reason: str) -> NsysanError:
    return NsysanError(f"{path} is damaged: {reason}. Copy it again, or record it again.")


def _past_limit(path: Path, reason: str) -> NsysanError:
    return NsysanError(
        f"{path} is past a limit: {reason}. Check that it is a PyTorch Profiler trace; "
        "if it is, record it without record_shapes."
    )
