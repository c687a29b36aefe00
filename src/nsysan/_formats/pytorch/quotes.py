"""Escape the quotes that Kineto leaves bare in names, as under `with_stack` and torch.compile."""

import re
from collections.abc import Iterator

# Only Kineto's own layout tells where such a name ends.
_NAME = re.compile(
    rb'(  "ph": "X", "cat": "\w{1,40}", "name": ")'
    rb'([^"]{0,4000}+"(?!,\s*"pid")(?:(?!"ph": ).){0,4000}?)(?=", "pid": )',
    re.DOTALL,
)
_BARE = re.compile(rb'(?<!\\)"')
_OVERLAP = 8192  # longer than a match, so that each lies whole in some text


def escaped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        text = _NAME.sub(lambda match: match[1] + _BARE.sub(rb'\\"', match[2]), rest + piece)
        rest = text[-_OVERLAP:]
        yield text[:-_OVERLAP]
    yield rest
