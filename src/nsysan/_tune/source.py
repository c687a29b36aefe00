"""Edit a Python file by small splices, so that all else stays byte for byte as it was."""

import ast
import codecs
import difflib
import io
import re
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple


class NoEdit(Exception):
    """The fix cannot be made safely. The message says why."""


class _Splice(NamedTuple):
    start: int
    end: int
    order: int
    text: bytes


class Source:
    """Every line number is one of the file as it is on disk."""

    def __init__(self, path: Path) -> None:
        try:
            self.original = path.read_bytes()
            self._encoding = tokenize.detect_encoding(io.BytesIO(self.original).readline)[0]
            # The parser counts columns in bytes of UTF-8.
            self._data = self.original.decode(self._encoding).encode()
            self.tree = ast.parse(self._data.decode())
        except (OSError, SyntaxError, ValueError) as error:
            raise NoEdit(f"{path.name} cannot be read as Python: {error}.") from error
        self.name = path.name
        self._lines = self._data.splitlines(keepends=True)
        self._starts = [0, 0]
        for line in self._lines:
            self._starts.append(self._starts[-1] + len(line))
        self._newline = "\r\n" if b"\r\n" in self._data else "\n"
        self._splices: list[_Splice] = []
        self._keywords: dict[ast.Call, dict[str, str]] = {}
        self._imports: list[str] = []

    def text(self, node: ast.AST) -> str:
        return self._data[slice(*self._span(node))].decode()

    def calls(self, line: int, named: Callable[[str], object]) -> list[ast.Call]:
        return [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Call)
            and node.lineno <= line <= (node.func.end_lineno or 0)
            and named(callee(node))
        ]

    def blocks(self, line: int) -> list[tuple[list[ast.stmt], int]]:
        """Each run of statements around the line, outermost first, with the line's place in it."""
        found = [
            (block, index)
            for block in _blocks(self.tree)
            for index, statement in enumerate(block)
            if _first_line(statement) <= line <= (statement.end_lineno or 0)
        ]
        if not found:
            raise NoEdit(f"{self.name}:{line} holds no statement.")
        return sorted(found, key=lambda each: self._span(each[0][each[1]])[0])

    def function_at(self, line: int) -> ast.FunctionDef | None:
        around = (block[index] for block, index in reversed(self.blocks(line)))
        return next((each for each in around if isinstance(each, ast.FunctionDef)), None)

    def set_keyword(self, call: ast.Call, name: str, value: object) -> None:
        self._keywords.setdefault(call, {})[name] = repr(value).replace("'", '"')

    def replace(self, node: ast.expr, text: str) -> None:
        self._splice(*self._span(node), text)

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        start, end = self._span(node)
        self._splice(start, start, before)
        self._splice(end, end, after)

    def insert_before(self, line: int, code: str) -> None:
        # An `elif`, or a statement after `if x:` or `;`, has no line of its own to go before.
        around = (block[index] for block, index in reversed(self.blocks(line)))
        statement = next((each for each in around if self._indent(each) is not None), None)
        if statement is None:
            raise NoEdit(f"{self.name}:{line} shares its line with other statements.")
        start = self._starts[_first_line(statement)]
        self._splice(start, start, f"{self._indent(statement)}{code}{self._newline}")

    def enclose(self, statements: list[ast.stmt], header: str) -> None:
        indent, first = self._indent(statements[0]), _first_line(statements[0])
        if indent is None:
            raise NoEdit(f"{self.name}:{first} shares its line with other statements.")
        self._splice(self._starts[first], self._starts[first], indent + header + self._newline)
        in_strings = {
            number
            for node in ast.walk(ast.Module(statements, []))
            if isinstance(node, ast.Constant | ast.JoinedStr)
            for number in range(node.lineno + 1, (node.end_lineno or 0) + 1)
        }
        for number in range(first, (statements[-1].end_lineno or 0) + 1):
            if self._lines[number - 1].strip() and number not in in_strings:
                start = self._starts[number]
                self._splice(start, start, "\t" if "\t" in indent else " " * self._step())

    def remove(self, line: int) -> None:
        block, index = self.blocks(line)[-1]
        statement = block[index]
        start, end = self._span(statement)
        after = self._starts[(statement.end_lineno or 0) + 1]
        rest = self._data[end:after].strip()
        if len(block) > 1 and self._indent(statement) is not None and rest[:1] in (b"", b"#"):
            self._splice(self._starts[statement.lineno], after, "")
        else:
            self._splice(start, end, "pass")

    def need_import(self, statement: str) -> None:
        present = {
            f"import {alias.name.partition('.')[0]}"
            for node in self.tree.body
            if isinstance(node, ast.Import)
            for alias in node.names
            if alias.asname is None
        }
        if statement not in present and statement not in self._imports:
            self._imports.append(statement)

    def edited(self) -> bytes:
        splices = [*self._import_splices(), *self._splices]
        for call, values in self._keywords.items():
            splices += self._keyword_splices(call, values)
        pieces, done = [], 0
        for splice in sorted(splices):
            if splice.start < done:
                raise NoEdit(f"Two edits of {self.name} overlap.")
            pieces += [self._data[done : splice.start], splice.text]
            done = splice.end
        text = b"".join([*pieces, self._data[done:]]).decode()
        try:
            ast.parse(text)
        except SyntaxError as error:
            raise NoEdit(f"The edit does not fit {self.name}:{error.lineno}.") from error
        return codecs.encode(text, self._encoding)

    def _keyword_splices(self, call: ast.Call, values: dict[str, str]) -> Iterator[_Splice]:
        new = dict(values)
        for keyword in call.keywords:
            if keyword.arg in new:
                yield _Splice(*self._span(keyword.value), 0, new.pop(keyword.arg).encode())
        if not new:
            return
        if spread := [keyword.value for keyword in call.keywords if keyword.arg is None]:
            # The mapping may hold these names too, and a call must not get one twice.
            items = ", ".join(f'"{name}": {value}' for name, value in new.items())
            text = f"{{**{self.text(spread[-1])}, {items}}}"
            yield _Splice(*self._span(spread[-1]), 0, text.encode())
            return
        added = [f"{name}={value}" for name, value in new.items()]
        closing = self._span(call)[1] - 1
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        last = max(given, key=self._span, default=None)
        if last is None:
            yield _Splice(closing, closing, 0, ", ".join(added).encode())
            return
        end, joint = self._span(last)[1], ", "
        if b")" in re.sub(rb"#.*", b"", self._data[end:closing]):  # as in f((x))
            end = self._data.rindex(b")", end, closing) + 1
        lead = self._data[self._starts[last.lineno] : self._span(last)[0]].decode()
        if not lead.strip() and last.lineno > call.lineno:
            joint = f",{self._newline}{lead}"
        yield _Splice(end, end, 0, "".join(joint + each for each in added).encode())

    def _import_splices(self) -> Iterator[_Splice]:
        """After the imports that open the file."""
        line = None
        for index, node in enumerate(self.tree.body):
            is_docstring = not index and ast.get_docstring(self.tree) is not None
            if not (isinstance(node, ast.Import | ast.ImportFrom) or is_docstring):
                line = line or _first_line(node)
                break
            line = (node.end_lineno or 0) + 1
        for order, statement in enumerate(self._imports, -len(self._imports)):
            start = self._starts[line or 1]
            yield _Splice(start, start, order, (statement + self._newline).encode())

    def _splice(self, start: int, end: int, text: str) -> None:
        self._splices.append(_Splice(start, end, len(self._splices) + 1, text.encode()))

    def _span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        return (
            self._starts[at["lineno"]] + at["col_offset"],
            self._starts[at["end_lineno"]] + at["end_col_offset"],
        )

    def _indent(self, statement: ast.stmt) -> str | None:
        """None unless the statement begins its line."""
        line = self._lines[statement.lineno - 1]
        lead, rest = line[: statement.col_offset], line[statement.col_offset :]
        return None if lead.strip() or re.match(rb"elif\b", rest) else lead.decode()

    def _step(self) -> int:
        indents = (block[0].col_offset for block in _blocks(self.tree) if self._indent(block[0]))
        return min(indents, default=4)


def callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def unified_diff(name: str, before: bytes, after: bytes) -> bytes:
    """As `git apply` and `patch -p1` take it."""
    raw = name.encode(errors="surrogateescape")
    heads = [_quoted(side + raw) for side in (b"a/", b"b/")]
    sides = (io.BytesIO(side).readlines() for side in (before, after))
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, *sides, *heads)  # type: ignore[arg-type]
    )


def _quoted(name: bytes) -> bytes:
    if re.fullmatch(rb"[\w./+-]+", name):
        return name
    return b'"%s"' % re.sub(rb"[^\w./+ -]", lambda found: b"\\%03o" % found[0][0], name)


def _blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(tree):
        for name in ("body", "orelse", "finalbody"):
            block = getattr(node, name, None)
            if isinstance(block, list) and block:
                yield block


def _first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
