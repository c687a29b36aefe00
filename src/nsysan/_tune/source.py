"""The user's files as syntax trees. Each is read once, so that the patch is what was timed."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata

from nsysan._analysis.fixes.fix import Unfit
from nsysan._base.errors import NsysanError

_N = TypeVar("_N", bound=cst.CSTNode)
Block = cst.Module | cst.IndentedBlock


class SourceFile:
    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.name, self.content = path, os.path.basename(path), content
        try:
            self.module = cst.parse_module(content)
        except (cst.ParserSyntaxError, SyntaxError, ValueError) as error:
            raise Unfit(f"{self.name} cannot be read as Python.") from error
        self._tree = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._spans = self._tree.resolve(metadata.PositionProvider)
        self._nodes: dict[type, list[Any]] = {}

    @cached_property
    def _parents(self) -> Mapping[cst.CSTNode, cst.CSTNode]:
        return self._tree.resolve(metadata.ParentNodeProvider)

    @cached_property
    def _names(self) -> Any:
        return self._tree.resolve(metadata.QualifiedNameProvider)

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._spans[node].start.line, self._spans[node].end.line + 1)

    def text(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def nodes(self, kind: type[_N]) -> list[_N]:
        if kind not in self._nodes:
            self._nodes[kind] = [node for node in self._spans if isinstance(node, kind)]
        return [*self._nodes[kind]]

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while parent := self._parents.get(node):
            yield (node := parent)

    def imported_as(self, call: cst.Call) -> str:
        """The full name of what it calls, whatever alias the file has for that. Or its own."""
        found = self._names[call.func]
        names = found() if callable(found) else found  # libcst resolves them lazily
        imports = (each.name for each in names if each.source.name == "IMPORT")
        return min(imports, default=last_name(call.func))

    def calls(self, line: int, *names: str) -> list[cst.Call]:
        """Those made on this line; of these names, if any are given."""
        return [
            call
            for call in self.nodes(cst.Call)
            if line in self.lines(call.func)
            and (not names or self.imported_as(call).rpartition(".")[2] in names)
        ]

    def statements(self, line: int) -> list[tuple[Block, int]]:
        """Each block around the line, outermost first, with the line's place in it."""
        blocks: list[Block] = [self.module, *self.nodes(cst.IndentedBlock)]
        found = [
            (block, index)
            for block in blocks
            for index, statement in enumerate(block.body)
            if line in self.lines(statement)
        ]
        if not found:
            raise Unfit(f"{self.name}:{line} holds no statement.")
        return sorted(found, key=lambda each: len([*self.around(each[0])]))

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((each for each in self.around(node) if isinstance(each, cst.FunctionDef)), None)


class Sources:
    def __init__(self) -> None:
        self._began = time.time()
        self._contents: dict[str, bytes] = {}
        self._parsed: dict[str, SourceFile] = {}

    def read(self, paths: Iterable[str]) -> None:
        """Those that a run has loaded. One that it made itself is gone by now."""
        for path in set(paths) - self._contents.keys():
            with suppress(OSError):
                self._contents[path] = Path(path).read_bytes()
                if self._began < os.stat(path).st_mtime <= time.time():
                    raise _saved(path)

    def check(self) -> None:
        for path, content in self._contents.items():
            if not os.path.exists(path) or Path(path).read_bytes() != content:
                raise _saved(path)

    def holding(self, paths: Iterable[str], word: str) -> list[SourceFile]:
        """The others are not parsed, which is slow."""
        self.read(paths := sorted(set(paths)))
        return [self[path] for path in paths if word.encode() in self._contents.get(path, b"")]

    def calls(self, paths: Iterable[str], word: str) -> Iterator[tuple[SourceFile, cst.Call]]:
        for source in self.holding(paths, word):
            yield from ((source, call) for call in source.nodes(cst.Call))

    def __getitem__(self, path: str) -> SourceFile:
        if path not in self._parsed:
            self.read([path])
            if path not in self._contents:
                raise Unfit(f"{os.path.basename(path)} is not on disk.")
            self._parsed[path] = SourceFile(path, self._contents[path])
        return self._parsed[path]


def last_name(node: cst.CSTNode) -> str:
    node = node.attr if isinstance(node, cst.Attribute) else node
    return node.value if isinstance(node, cst.Name) else ""


def keyword(call: cst.Call, name: str) -> cst.BaseExpression | None:
    return next((a.value for a in call.args if a.keyword and a.keyword.value == name), None)


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [each.value for each in call.args if not each.keyword and each.star != "**"]


def _saved(path: str) -> NsysanError:
    return NsysanError(
        f"{os.path.relpath(path)} was changed during the search, so the timings are not those of "
        "your files, and no patch was written. Run tune again, or tune a copy while you edit."
    )
