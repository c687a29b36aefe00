"""Kineto formats its JSON by hand. This makes it valid, where the parser has refused it."""

import re

import numpy as np

# Only Kineto's own layout tells where such a name ends.
_NAME_WITH_QUOTES = re.compile(
    rb'(  "ph": "X", "cat": "\w{1,40}", "name": ")'
    rb'([^"]{0,4000}+"(?!,\s*"pid")(?:(?!"ph": ).){0,4000}?)(?=", "pid": )',
    re.DOTALL,
)
_BARE_QUOTE = re.compile(rb'(?<!\\)"')
# A pair of surrogates, a lone one, another escape, or a backslash as in a Windows path.
_BACKSLASH = re.compile(
    rb"\\(?:ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(?P<lone>ud[89a-f][\da-f]{2})"
    rb'|(?-i:u[\da-fA-F]{4}|[bfnrt/\\]|(?P<quote>"))|(?P<bare>))',
    re.IGNORECASE,
)
_ESCAPES = {"lone": rb"\ufffd", "quote": rb"\u0022", "bare": b"/"}
_NOT_A_VALUE = re.compile(rb":\s*(?:-?(?:inf|nan|NaN|Infinity)\b|N/A|undefined|(?=[,}]))")
_SPARE_COMMA = re.compile(rb",(?=\s*[],}])|(?<={)\s*,")
_NO_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)


def mend(text: bytes) -> bytes:
    """Also escapes each brace in a string, so that `last_event_end` need only count the rest."""
    text = text.decode(errors="replace").encode()
    text = _NAME_WITH_QUOTES.sub(lambda name: name[1] + _BARE_QUOTE.sub(rb'\\"', name[2]), text)
    text = _BACKSLASH.sub(lambda found: _ESCAPES.get(found.lastgroup or "", found[0]), text)
    parts = text.split(b'"')
    outside = _NOT_A_VALUE.sub(b":null", b'"'.join(parts[::2]))
    parts[::2] = _SPARE_COMMA.sub(b"", outside).split(b'"')
    if len(parts) > 1:
        inside = b'"'.join(parts[1::2]).translate(_NO_CONTROLS)
        parts[1::2] = inside.replace(b"{", rb"\u007b").replace(b"}", rb"\u007d").split(b'"')
    return b'"'.join(parts)


def last_event_end(mended: bytes) -> int:
    """Just after the last object that lies directly in the document, or 0."""
    codes = np.frombuffer(mended, np.uint8)
    closes = codes == ord("}")
    depth = np.cumsum((codes == ord("{")).view(np.int8) - closes, dtype=np.int16)
    return bytes(closes & (depth == 1)).rfind(1) + 1
