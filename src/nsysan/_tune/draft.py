"""The edits of a patch as they are gathered, and the files and the diff that they give."""

import os
from collections import defaultdict
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import libcst as cst

from nsysan._analysis.fixes.routes import spelled
from nsysan._capture.hook.facts import Facts, Line
from nsysan._results.tuning import KeptEdit
from nsysan._tune import helpers
from nsysan._tune.rewrite import Rewrite, unified_diff
from nsysan._tune.source import Sources, keyword

_HELPERS = "speedups"


class PatchDraft:
    def __init__(self, facts: Facts, sources: Sources) -> None:
        self.facts, self.sources = facts, sources
        #: The id of the fix that is being made.
        self.fix = ""
        self.changes: list[KeptEdit] = []
        self._rewrites: dict[str, Rewrite] = {}
        self._helpers: dict[str, set[str]] = defaultdict(set)  # by the file that brings them

    def rewrite(self, path: str) -> Rewrite:
        return self._rewrites.setdefault(path, Rewrite(self.sources[path]))

    def at(self, line: Line, text: str, code: str = "") -> Rewrite:
        """Note an edit there, which brings `code`."""
        if (change := KeptEdit(self.fix, location(line), text, True)) not in self.changes:
            self.changes.append(change)
        if "torch." in code:
            self.rewrite(line.path).need_import("torch")
        return self.rewrite(line.path)

    def by_hand(self, where: str, text: str) -> None:
        self.changes.append(KeptEdit(self.fix, where, text, False))

    def set(
        self, path: str, call: cst.Call, values: Mapping[str, object], *, merge: bool = True
    ) -> None:
        source = self.sources[path]
        given = {name: source.text(each) for name in values if (each := keyword(call, name))}
        values = {n: v for n, v in values.items() if given.get(n) != spelled({n: v})[len(n) + 1 :]}
        if values:
            instead = "".join(f", in place of {given[name]}" for name in values if name in given)
            line = Line(path, source.lines(call)[0])
            self.at(line, f"{spelled(values)}{instead}.").set_keywords(call, values, merge=merge)

    def need_helper(self, path: str, name: str) -> None:
        """It comes in a new file beside `path`."""
        taken = {each.stem for each in Path(path).parent.iterdir()}
        stems = (_HELPERS + str(number) * (number > 1) for number in count(1))
        stem = next(each for each in stems if each not in taken)
        self._helpers[str(Path(path).with_name(f"{stem}.py"))].add(name)
        self.rewrite(path).need_import(stem, name, relative=path in self.facts.packaged)

    def files(self) -> dict[str, bytes]:
        texts = {path: each.result() for path, each in sorted(self._rewrites.items())}
        edited = {path: text for path, text in texts.items() if text != self.sources[path].content}
        return edited | {path: helpers.as_one_file(names) for path, names in self._helpers.items()}

    def diff(self) -> tuple[bytes, Path]:
        """And the folder to apply it in: this one, unless a file lies outside."""
        files, here = self.files(), os.path.realpath(".")
        inside = all(Path(path).is_relative_to(here) for path in files)
        root = here if inside else os.path.commonpath(list(map(os.path.dirname, files)))
        before = {path: self.sources[path].content for path in self._rewrites}
        parts = (unified_diff(os.path.relpath(p, root), before.get(p), files[p]) for p in files)
        return b"".join(parts), Path(root)


def location(line: Line) -> str:
    inside = Path(line.path).is_relative_to(os.path.realpath("."))
    return f"{os.path.relpath(line.path) if inside else line.path}:{line.number}"
