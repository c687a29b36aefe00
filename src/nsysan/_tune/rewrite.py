"""Changes to one file's syntax tree. All else stays byte for byte as it was."""

import difflib
import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import libcst as cst
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor

from nsysan._analysis.fixes.routes import literal
from nsysan._tune.source import SourceFile, keyword

#: From what each statement has become by other edits, to those that stand for all of them.
Regroup = Callable[[dict[cst.CSTNode, list[Any]]], list[Any]]
_WIDTH, _LINE_END = 100, re.compile(r"\r\n?|\n")
_GAP = [cst.EmptyLine(indent=False)] * 2
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


class Rewrite(cst.CSTTransformer):
    """Its methods take the nodes of the unedited file."""

    def __init__(self, source: SourceFile) -> None:
        self.source, self._imports = source, CodemodContext()
        self._changes: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        self._before: dict[cst.CSTNode, list[str]] = defaultdict(list)
        self._after: dict[cst.CSTNode, list[str]] = defaultdict(list)
        self._enclosed: dict[cst.CSTNode, str | None] = {}  # None: with the statement before
        self._lengthened: set[cst.CSTNode] = set()
        self._removed: set[cst.CSTNode] = set()
        self._regrouped: dict[cst.CSTNode, tuple[Sequence[cst.CSTNode], Regroup]] = {}

    def set_keywords(self, call: cst.Call, values: Mapping[str, object], *, merge: bool) -> None:
        """`merge`: into a `**mapping` of the call, which may hold these names too."""
        self._changes[call] += [partial(_with_keyword, *item, merge) for item in values.items()]
        self._lengthened.add(call)

    def replace(self, node: cst.CSTNode, code: str) -> None:
        """`{}` stands for the node."""
        text = self.source.text
        self._changes[node].append(lambda now: cst.parse_expression(code.replace("{}", text(now))))

    def insert_before(self, statement: cst.CSTNode, code: str) -> None:
        self._before[statement] += [code] * (code not in self._before[statement])

    def insert_after(self, statement: cst.CSTNode, code: str) -> None:
        self._after[statement] += [code] * (code not in self._after[statement])

    def enclose(self, statements: Sequence[cst.CSTNode], context: str, then: list[str]) -> None:
        self._after[statements[-1]] += then
        self._enclosed |= dict.fromkeys(statements) | {statements[0]: context}

    def regroup(self, statements: Sequence[cst.CSTNode], regroup: Regroup) -> None:
        self._regrouped[next(self.source.around(statements[0]))] = statements, regroup

    def remove(self, small: cst.CSTNode) -> None:
        line = next(self.source.around(small))
        if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1:
            self.drop([line])
        else:
            self._changes[small].append(lambda now: cst.Pass(semicolon=now.semicolon))

    def drop(self, statements: Sequence[cst.CSTNode]) -> None:
        """Their comments go to the statement that follows."""
        self._removed.update(statements)

    def need_import(self, module: str, name: str | None = None, *, relative: bool = False) -> None:
        """Not a second time further up, ahead of what the program sets for it."""
        imports = (each for each in self.source.nodes(cst.Import))
        top = (a for each in imports if len([*self.source.around(each)]) == 2 for a in each.names)
        if module not in (a.evaluated_name.split(".")[0] for a in top if not a.asname):
            AddImportsVisitor.add_needed_import(self._imports, module, name, None, relative)

    def result(self) -> bytes:
        module = self.source.module.visit(self)
        if self._imports.scratch:  # That pass takes a second on a long script.
            module = module.visit(AddImportsVisitor(self._imports))
        return module.bytes

    def _fitted(self, old: cst.Call, new: Any) -> Any:
        """With a line for each argument, if the edit has made one too long."""
        source, text = self.source, self.source.text(new)
        kinds = cst.SimpleStatementLine | cst.BaseCompoundStatement
        statement = next(each for each in source.around(old) if isinstance(each, kinds))
        lines = _LINE_END.split(source.module.code)
        own, outer = (lines[source.lines(each)[0] - 1] for each in (old, statement))
        widths = [max(map(len, _LINE_END.split(each))) for each in (source.text(old), text)]
        longest = max(len(lines[number - 1]) for number in source.lines(old))
        fits = longest + widths[1] - widths[0] <= _WIDTH or longest > _WIDTH
        if fits or "#" in text or not isinstance(new, cst.Call):
            return new
        depth = len(own) - len(own.lstrip()) - len(outer) + len(outer.lstrip())

        def new_line(more: str) -> cst.ParenthesizedWhitespace:
            spaces = cst.SimpleWhitespace(" " * depth + more)
            return cst.ParenthesizedWhitespace(indent=True, last_line=spaces)

        inner, nothing = new_line(source.module.default_indent), cst.SimpleWhitespace("")
        gaps = [inner] * (len(new.args) - 1) + [new_line("")]
        args = [
            each.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=nothing)
            for each, gap in zip(new.args, gaps, strict=True)
        ]
        return new.with_changes(whitespace_before_args=inner, args=args)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for change in self._changes.get(original_node, ()):
            updated_node = change(updated_node)
        if original_node in self._lengthened:
            updated_node = self._fitted(original_node, updated_node)
        if not isinstance(original_node, cst.Module | cst.IndentedBlock):
            return updated_node
        groups: dict[cst.CSTNode, list[Any]] = {}
        body: list[Any] = []
        orphans: list[cst.EmptyLine] = []
        for old, new in zip(original_node.body, updated_node.body, strict=True):
            new, orphans = new.with_changes(leading_lines=[*orphans, *new.leading_lines]), []
            if old in self._removed and old not in self._before:
                orphans = new.leading_lines
            if old not in self._enclosed or self._enclosed[old]:
                body = groups[old] = []
            added: list[Any] = [*map(cst.parse_statement, self._before.get(old, ()))]
            if context := self._enclosed.get(old):
                item = cst.WithItem(cst.parse_expression(context))
                added.append(cst.With([item], cst.IndentedBlock([])))
            if added and isinstance(added[0], cst.FunctionDef):
                comments = [each for each in new.leading_lines if each.comment]
                added[0], *rest = added[0].with_changes(leading_lines=_GAP), *added[1:], new
                rest[0] = rest[0].with_changes(leading_lines=[*_GAP, *comments])
                added[1:], new = rest[:-1], rest[-1]
            elif added:  # Blank lines and comments stay on top.
                added[0] = added[0].with_changes(leading_lines=new.leading_lines)
                new = new.with_changes(leading_lines=())
            kept = [new] * (old not in self._removed)
            if context:
                body += added
                added = []
            if old in self._enclosed:
                inner = body[-1].body
                body[-1] = body[-1].with_deep_changes(inner, body=[*inner.body, *added, *kept])
            else:
                body += added + kept
            body += map(cst.parse_statement, self._after.get(old, ()))
        if original_node in self._regrouped:
            statements, regroup = self._regrouped[original_node]
            new_ones = regroup({each: groups.get(each, []) for each in statements})
            groups |= {each: [] for each in statements} | {statements[0]: new_ones}
        return updated_node.with_changes(body=[each for group in groups.values() for each in group])


def _with_keyword(name: str, value: object, merge: bool, call: cst.Call) -> cst.CSTNode:
    new, args = cst.parse_expression(literal(value)), list(call.args)
    if (given := keyword(call, name)) is not None:
        return call.with_deep_changes(next(a for a in args if a.value is given), value=new)
    if spread := [each for each in args if each.star == "**" and merge]:
        mapping = spread[-1].value
        items = mapping.elements if isinstance(mapping, cst.Dict) else None
        item = cst.DictElement(cst.SimpleString(literal(name)), new)
        merged = cst.Dict([*(items or [cst.StarredDictElement(mapping)]), item])
        return call.with_deep_changes(spread[-1], value=merged)
    added = cst.Arg(new, cst.Name(name), _TIGHT)
    if args:
        last, earlier = args[-1], args[-2].comma if args[1:] else None
        lead = getattr(earlier, "whitespace_after", call.whitespace_before_args)
        tail = getattr(last.comma, "whitespace_after", last.whitespace_after_arg)
        joint: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
        own_line = cst.ParenthesizedWhitespace
        if isinstance(lead, own_line) and isinstance(tail, own_line):  # A comment stays put.
            joint = lead.with_changes(first_line=tail.first_line, empty_lines=())
            tail = tail.with_changes(first_line=cst.TrailingWhitespace())
        comma = cst.Comma() if isinstance(last.comma, cst.Comma) else last.comma
        added = added.with_changes(comma=comma, whitespace_after_arg=tail)
        args[-1] = last.with_changes(
            comma=cst.Comma(whitespace_after=joint), whitespace_after_arg=cst.SimpleWhitespace("")
        )
    return call.with_changes(args=[*args, added])


def unified_diff(name: str, before: bytes | None, after: bytes) -> bytes:
    """As `git apply` and `patch -p1` take it. None: the file is new."""
    raw = name.encode(errors="surrogateescape")
    heads = [_quoted(side + raw) for side in (b"a/", b"b/")]
    heads[0] = b"/dev/null" if before is None else heads[0]
    sides = (io.BytesIO(side or b"").readlines() for side in (before, after))
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, *sides, *heads)  # type: ignore[arg-type]
    )


def _quoted(name: bytes) -> bytes:
    if re.fullmatch(rb"[\w./+-]+", name):
        return name
    return b'"%s"' % re.sub(rb"[^\w./+ -]", lambda found: b"\\%03o" % found[0][0], name)
