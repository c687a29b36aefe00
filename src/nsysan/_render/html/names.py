"""What a page calls its runs."""

import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from pathlib import PurePath

from nsysan._base.redact import Redactor
from nsysan._formats.registry import ending_of, stem

_ROOMY = 20  # characters
_LAST_WORD = re.compile(r"[A-Za-z0-9]*$")


def labels_of(names: Sequence[str]) -> list[str]:
    """Short and distinct: without what they all share, and with no folder but the innermost."""
    paths = list(map(PurePath, names))
    alike = len({ending_of(path.name) for path in paths}) == 1
    labels = [(stem(path.name) if alike else "") or path.name or str(path) for path in paths]
    folders = [PurePath(Redactor().code(str(path.parent))).name for path in paths]
    labels = [str(PurePath(*pair)) for pair in zip(folders, labels, strict=True)]
    if max(map(len, labels), default=0) > _ROOMY:
        labels = _mirrored(_without_start(_mirrored(_without_start(labels))))
    return [
        f"{label} ({at + 1})" if labels.count(label) > 1 else label
        for at, label in enumerate(labels)
    ]


def _without_start(labels: list[str]) -> list[str]:
    """Whole words only, and never all of a name."""
    start = _LAST_WORD.sub("", commonprefix([label[:-1] for label in labels]))  # noqa: RUF071
    cut = len(set(labels)) > 1 and len(start) > len("…")
    return ["…" + label[len(start) :] for label in labels] if cut else labels


def _mirrored(labels: list[str]) -> list[str]:
    return [label[::-1] for label in labels]


def relabelled(text: str, labels: Mapping[str, str]) -> str:
    """`text` with each name in it replaced by its label."""
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda name: labels[name[0]], text)
