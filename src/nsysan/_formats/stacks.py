"""Python stacks, sampled or traced, as `Events.samples` and `Events.frames`.

Call these before `assemble`, once threads and strings have their final numbers.
"""

import posixpath
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import flatten, union
from nsysan._model.events import NONE, Events, Frame, Samples

RawFrame: TypeAlias = tuple[str, str, int | None]  # function, path and line

_LIBRARY_ROOT = re.compile(r".*(?:(?:site|dist)-packages|lib(?:64)?/python3[.\dt]*|/Lib)/")
_GENERATED = re.compile(r"<(?!string>|stdin>|ipython)|.*/torchinductor_|.*/c[a-z2-7]{51}\.py$")
_HOOK = re.compile(r"_nsysan_(hook/|launch)")
# PyTorch Profiler cuts the start off every path, so only the package tells a library.
_PACKAGE = re.compile(
    r"torch(vision|audio|data)?|triton|numpy|scipy|pandas|PIL|cv2|sklearn|tqdm|transformers"
    r"|accelerate|datasets|timm|(pytorch_)?lightning(_fabric)?|deepspeed|jax|tensorflow|keras"
    r"|torchmetrics|diffusers|peft|wandb|lightning_utilities"
)
_TRACED = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.DOTALL)
_BUILT_IN = re.compile(r"<built-in (?:method|function) (\w+)")
_DEEPEST = 400


class Stacks:
    """Turns stacks into frames, each distinct one once."""

    def __init__(self, events: Events, paths: Iterable[str]) -> None:
        self._events = events
        self._index: dict[tuple[RawFrame, int], int] = {}
        self._files = _as_marked(_shown(set(paths)), {site.file for site in events.sites})

    def call(self, raw: RawFrame, caller: int) -> int:
        """The hook's own frames are passed over."""
        function, path, line = raw
        if _HOOK.search(path):
            return caller
        if (raw, caller) not in self._index:
            file, own = self._files[path]
            self._index[raw, caller] = len(self._events.frames)
            self._events.frames.append(Frame(function, file, line, own, caller))
        return self._index[raw, caller]

    def add(self, innermost_first: Sequence[RawFrame]) -> int:
        frame = NONE
        for raw in reversed(innermost_first):
            frame = self.call(raw, frame)
        return frame


def attach(events: Events, start: Array, end: Array, thread: Array, frame: Array) -> None:
    index = {text: at for at, text in enumerate(events.strings)}
    names: list[tuple[int, bool]] = []  # and whether it is the user's
    for each in events.frames:
        inherited = names[each.caller] if each.caller != NONE else (NONE, False)
        mine = index.setdefault(each.function, len(index)), each.own
        names.append(inherited if inherited[1] and not each.own else mine)
    events.strings[:] = index
    name = np.array([name for name, _ in names] + [NONE], np.int32)[frame]
    events.samples = Samples(start, end, thread, name, frame.astype(np.int32))[frame != NONE]


def attach_calls(
    events: Events, start: Array, end: Array, thread: Array, name: Array, texts: Sequence[str]
) -> None:
    """From nested calls in any order. `name` points into texts such as `train.py(7): step`."""
    parsed = {code: _parse(texts[code]) for code in np.unique(name).tolist()}
    stacks, parts = Stacks(events, (path for _, path, _ in parsed.values())), []
    for each in np.unique(thread).tolist():
        rows = np.flatnonzero((thread == each) & (end > start))
        rows = rows[np.lexsort([-end[rows], start[rows]])]
        first, last, frame = start[rows], end[rows], np.full(len(rows), NONE)
        depth = np.arange(len(rows)) - np.searchsorted(np.sort(last), first, "right")
        by_depth, above = np.argsort(depth, kind="stable"), rows[:0]
        for level in np.split(by_depth, np.flatnonzero(np.diff(depth[by_depth])) + 1)[:_DEEPEST]:
            caller = np.append(NONE, frame[above])[np.searchsorted(above, level)]
            keys, which = np.unique(
                (caller + 1) * len(texts) + name[rows[level]], return_inverse=True
            )
            pairs = (divmod(key, len(texts)) for key in keys.tolist())
            frame[level] = np.array([stacks.call(parsed[c], by - 1) for by, c in pairs], int)[which]
            above = level
        pieces, row = flatten(first, last, union(first, last))
        parts.append((pieces.start, pieces.end, np.full(len(row), each, np.int32), frame[row]))
    if parts:
        attach(events, *map(np.concatenate, zip(*parts, strict=True)))


def _parse(text: str) -> RawFrame:
    if match := _TRACED.fullmatch(text):
        return match[3], match[1], int(match[2])
    match = _BUILT_IN.match(text)
    return match[1] if match else text, "", None


def _shown(paths: set[str]) -> dict[str, tuple[str, bool]]:
    """Each path's short form, and whether it is the user's."""
    found, own = {}, {}
    for path in paths:
        plain = path.replace("\\", "/")
        if root := _LIBRARY_ROOT.match(plain):
            found[path] = plain[root.end() :], False
        elif not plain or _GENERATED.match(plain) or _HOOK.search(plain):
            found[path] = posixpath.basename(plain), False
        elif re.match(r"/|\w:/", plain):
            own[path] = plain
        else:
            top = plain.split("/")[0].removesuffix(".py")
            found[path] = plain, not (top in sys.stdlib_module_names or _PACKAGE.fullmatch(top))
    # Below the folder that they share, unless that is so high that a home might show.
    shared = posixpath.commonprefix([posixpath.dirname(p) + "/" for p in own.values()])
    shared = shared[: shared.rfind("/") + 1]
    for path, plain in own.items():
        deep = shared.count("/") > 3
        found[path] = plain[len(shared) :] if deep else posixpath.basename(plain), True
    return found


def _as_marked(shown: dict[str, tuple[str, bool]], marked: set[str]) -> dict[str, tuple[str, bool]]:
    """A file that the hook's marks name too is spelled as they do."""
    for path, (short, own) in shown.items():
        same = [file for file in marked if own and f"/{file}".endswith(f"/{short}")]
        if len(same) == 1 and (path == short or f"/{path}".endswith(f"/{same[0]}")):
            shown[path] = same[0], True
    return shown


class MarkedStacks:
    """Turns the stacks of the hook's marks into frames, each distinct one once."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._index: dict[Frame, int] = {}

    def add(self, innermost_first: object) -> int:
        """What is damaged is passed over."""
        caller = NONE
        for each in reversed(innermost_first) if type(innermost_first) is list else ():
            match each:
                case [str(function), str(file), int(line), bool(own)]:
                    frame = Frame(function, file, line, own, caller)
                    if frame not in self._index:
                        self._index[frame] = len(self._events.frames)
                        self._events.frames.append(frame)
                    caller = self._index[frame]
        return caller


def attach_workers(events: Events, marked: Iterable[Mapping[str, Any]]) -> None:
    """From the details of the hook's `worker_stack` marks."""
    stacks, counts = MarkedStacks(events), events.worker_samples
    for details in marked:
        count = details.get("samples")
        is_sound = type(count) is int and 0 < count < 2**31
        if is_sound and (frame := stacks.add(details.get("stack"))) != NONE:
            counts[frame] = counts.get(frame, 0) + details["samples"]
