"""What JSON text passes through before the parser, which has no limits and no mercy."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nsysan._base.errors import NsysanError
from nsysan._base.intervals import Array
from nsysan._formats.limits import MAX_JSON_DEPTH, MAX_JSON_EVENT, MAX_JSON_METADATA, MIB
from nsysan._formats.pytorch.source import damaged, past_limit, truncated, utf8_pieces

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[\Z')
# Kineto formats its JSON by hand, and some releases write these values and Windows paths as is.
_NOT_A_VALUE = re.compile(rb": ?(?:-?(?:inf|nan|NaN|Infinity)\b|N/A|undefined|(?=,))")
_NOT_AN_ESCAPE = re.compile(rb"\\(?![bfnrt/\"]|u[0-9a-fA-F]{4})")
_DIGIT_BLOCK = 256  # ijson crashes on an integer too long for Python, which takes 640 digits
# Only Kineto's own layout tells where such a name ends.
_NAME = re.compile(
    rb'(  "ph": "X", "cat": "\w{1,40}", "name": ")'
    rb'([^"]{0,4000}+"(?!,\s*"pid")(?:(?!"ph": ).){0,4000}?)(?=", "pid": )',
    re.DOTALL,
)
_BARE = re.compile(rb'(?<!\\)"')
_OVERLAP = 8192  # longer than a match, so that each lies whole in some text


class Screen:
    """Mends Kineto's slips, enforces the limits, and keeps what surrounds the list of events."""

    def __init__(self, path: Path, bare: bool) -> None:
        self.metadata = bytearray()  # the document, with its list of events empty
        self.found_events = False
        self._path = path
        self._level = 1 if bare else 2  # the depth just inside the list of events
        self._depth = 0
        self._in_string = False
        self._in_events = False
        self._event_size = 0

    def pieces(self) -> Iterator[bytes]:
        """Each ends in a comma, so that no escape or word is split."""
        rest = b""
        for piece in escaped(utf8_pieces(self._path)):
            text, comma, rest = (rest + piece).rpartition(b",")
            if comma:
                yield self._screen(text + comma)
            elif len(rest) > MAX_JSON_EVENT:
                self._screen(rest)  # deep nesting is the better complaint
                raise self._too_long()
        last = self._screen(rest)
        if self._depth > 0:
            raise truncated(self._path)
        yield last

    def _screen(self, text: bytes) -> bytes:
        masked = text
        if b"\\" in text:
            text = text.replace(b"\\\\", b"\\u005c")
            text = _NOT_AN_ESCAPE.sub(b"/", text)
            masked = text.replace(b'\\"', b"__")
        codes = np.frombuffer(masked, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        in_string = self._in_string
        self._in_string ^= len(quotes) % 2 == 1

        def quoted(at: Array | int) -> Array:
            return np.asarray((np.searchsorted(quotes, at) + in_string) % 2 == 1)

        blocks = codes[: len(codes) - len(codes) % _DIGIT_BLOCK].reshape(-1, _DIGIT_BLOCK)
        all_digits = np.flatnonzero((blocks - np.uint8(ord("0"))).max(axis=1) < 10)
        if not quoted(all_digits * _DIGIT_BLOCK).all():
            raise damaged(self._path, "it holds a number of hundreds of digits")
        folded = codes | 32  # turns square brackets into braces
        brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        brackets = brackets[~quoted(brackets)]
        controls = np.flatnonzero(codes < 32)
        if len(controls := controls[quoted(controls)]):
            mended = np.frombuffer(text, np.uint8).copy()
            mended[controls] = ord(" ")
            text = mended.tobytes()

        def mend(first: int, last: int) -> bytes:
            return _NOT_A_VALUE.sub(
                lambda match: match[0] if quoted(first + match.start()) else b":null",
                text[first:last],
            )

        parts, first = [], 0
        for edge, opens in self._edges(brackets, folded[brackets] == ord("{"), len(text)):
            parts.append(mend(first, edge))
            first = edge
            if self._in_events:
                self._in_events = opens is None
            else:
                self._keep(parts[-1], may_open=bool(opens))
        return b"".join(parts)

    def _edges(self, at: Array, opens: Array, size: int) -> list[tuple[int, bool | None]]:
        """Where the inside of each top-level value begins and ends, then the text's end."""
        depth = self._depth + np.cumsum(np.where(opens, 1, -1))
        if depth.max(initial=0) > MAX_JSON_DEPTH:
            raise past_limit(self._path, f"it nests deeper than {MAX_JSON_DEPTH} levels")
        self._depth = int(depth[-1]) if len(depth) else self._depth
        between = at[depth <= self._level]
        longest = self._event_size + (int(between[0]) if len(between) else size)
        self._event_size = size - int(between[-1]) if len(between) else longest
        if self._in_events and longest > MAX_JSON_EVENT:
            raise self._too_long()
        edge = np.where(opens, depth == self._level, depth == self._level - 1)
        return [*zip((at + opens)[edge].tolist(), opens[edge].tolist(), strict=True), (size, None)]

    def _keep(self, text: bytes, may_open: bool) -> None:
        self.metadata += text
        if len(self.metadata) > MAX_JSON_METADATA:
            reason = f"it holds over {MAX_JSON_METADATA // MIB} MiB outside traceEvents"
            raise past_limit(self._path, reason)
        if may_open and (self._level == 1 or _EVENTS_KEY.search(self.metadata[-200:])):
            self._in_events = self.found_events = True

    def _too_long(self) -> NsysanError:
        return past_limit(self._path, f"one event or value is over {MAX_JSON_EVENT // MIB} MiB")


def escaped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        text = _NAME.sub(lambda match: match[1] + _BARE.sub(rb'\\"', match[2]), rest + piece)
        rest = text[-_OVERLAP:]
        yield text[:-_OVERLAP]
    yield rest
