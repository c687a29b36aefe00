"""Find attention that is written out, by following its scores from one product to the next."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst
from libcst import matchers as m

from nsysan._capture.hook.facts import Line
from nsysan._tune.draft import PatchDraft
from nsysan._tune.reshaping.flow import as_ast, flow
from nsysan._tune.source import SourceFile

_INFINITE = re.compile(r"-\s*(float\('inf'\)|\w+\.inf)|float\('-inf'\)")
_LEAST_FILL = 1e9  # from which on a score is lost beside it, as in masked_fill
_LAST_TWO = {"-1", "-2"}, {"2", "3"}


@dataclass(frozen=True)
class _Scores:
    """What an expression holds, with the code for each argument of the fused call."""

    query: str
    key: str
    scale: str = "1.0"
    mask: str | None = None
    causal: bool = False
    normalised: bool = False
    dropout: str | None = None
    value: str | None = None

    def call(self) -> str:
        named = {"attn_mask": self.mask, "dropout_p": self.dropout, "scale": self.scale}
        given = [self.query, self.key, str(self.value), *["is_causal=True"] * self.causal]
        given += [f"{name}={code}" for name, code in named.items() if code]
        lines = "".join(f"    {each},\n" for each in given)
        return f"torch.nn.functional.scaled_dot_product_attention(\n{lines})"


def make(draft: PatchDraft) -> None:
    files = draft.sources.holding((line.path for line in draft.facts.forwards), "oftmax")
    for source in files:
        lines = (number for path, number in draft.facts.forwards if path == source.path)
        for function in dict.fromkeys(each for line in lines for each in _ran(source, line)):
            _Reader(source).rewrite(draft, function)


def _ran(source: SourceFile, line: int) -> list[cst.FunctionDef]:
    """A `forward`, and the functions of its class or file that it names."""
    functions = source.nodes(cst.FunctionDef)
    forward = min(
        (each for each in functions if source.lines(each)[-1] >= line),
        key=lambda each: source.lines(each)[0],
    )
    names = {name.removeprefix("self.") for name in flow([forward]).reads}
    near = next(source.around(forward)), source.module
    return [forward] + [
        each for each in functions if each.name.value in names and next(source.around(each)) in near
    ]


class _Reader:
    def __init__(self, source: SourceFile) -> None:
        self._source, self._text = source, source.text(source.module)
        self._held: dict[str, _Scores] = {}

    def rewrite(self, draft: PatchDraft, function: cst.FunctionDef) -> None:
        body: Sequence[Any] = function.body.body
        chain: list[cst.CSTNode] = []
        for at, statement in enumerate(body):
            node = as_ast(statement).body[0]
            if self._follow(node):
                chain.append(statement)
            elif found := self._product(statement):
                span = body[body.index(chain[0]) if chain else at : at]
                later = {*flow(body[at + 1 :]).reads} - {*flow([statement]).writes}
                if self._is_alone(span, chain, found[1]) and not later & self._held.keys():
                    self._edit(draft, chain, *found)
                self._held, chain = {}, []

    def _edit(
        self, draft: PatchDraft, chain: list[cst.CSTNode], node: cst.CSTNode, found: _Scores
    ) -> None:
        source = self._source
        line = Line(source.path, source.lines((chain or [node])[0])[0])
        rewrite = draft.at(line, "Call scaled_dot_product_attention.", "torch.")
        rewrite.replace(node, found.call())
        rewrite.drop(chain)

    def _is_alone(self, span: Sequence[Any], chain: list[cst.CSTNode], found: _Scores) -> bool:
        """Nothing else reads the scores, or changes what they were made from."""
        others = flow([each for each in span if each not in chain])
        made_from = {*flow([cst.parse_expression(replace(found, value="0").call())]).reads}
        is_read = self._held.keys() & {*others.reads, *others.writes}
        return not (is_read or made_from & {*others.writes, *self._held})

    def _product(self, statement: cst.CSTNode) -> tuple[cst.CSTNode, _Scores] | None:
        """The product with the values, if that is all that the statement does with the scores."""
        if not isinstance(statement, cst.SimpleStatementLine):
            return None
        nodes: Any = m.findall(statement, m.BinaryOperation() | m.Call())
        for node in nodes:
            found = self._read(as_ast(node).body[0].value)  # type: ignore[attr-defined]
            if found and found.value:
                rest = statement.deep_replace(node, cst.Name("None"))
                return None if self._held.keys() & {*flow([rest]).reads} else (node, found)
        return None

    def _follow(self, node: ast.stmt) -> bool:
        """Whether it is a link of the chain."""
        match node:
            case ast.Assign([ast.Name(name)], value):
                found = self._read(value)
            case ast.AugAssign(ast.Name(name) as left, operator, right):
                found = self._read(ast.BinOp(left, operator, right))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "masked_fill_")) as value):
                found = self._read(value)
            case ast.If(test, [inner], []):
                return self._follow_if(ast.unparse(test), inner)
            case _:
                return False
        if found and not found.value:
            self._held[name] = found
        return bool(found and not found.value)

    def _follow_if(self, test: str, inner: ast.stmt) -> bool:
        before = dict(self._held)
        if self._follow(inner):
            name, new = next((n, e) for n, e in self._held.items() if before.get(n) is not e)
            if (old := before.get(name)) and replace(new, mask=None) == old:
                self._held[name] = replace(new, mask=f"{new.mask} if {test} else None")
                return True
            if old and replace(new, dropout=None) == old:
                self._held[name] = replace(new, dropout=f"({new.dropout}) if {test} else 0.0")
                return True
        self._held = before
        return False

    def _read(self, node: ast.expr) -> _Scores | None:
        match node:
            case ast.Name(name):
                return self._held.get(name)
            case ast.BinOp(left, ast.MatMult(), right):
                return self._multiply(left, right)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                old = self._read(left)
                if old and old == _Scores(old.query, old.key, old.scale):
                    first = old.scale == "1.0" and isinstance(operator, ast.Mult)
                    scale = right if first else ast.BinOp(_parsed(old.scale), operator, right)
                    return replace(old, scale=ast.unparse(scale))
            case ast.Call(ast.Attribute(owner, name), given, keywords):
                is_function = ast.unparse(owner).split(".")[-1] in ("torch", "F", "functional")
                named = {str(each.arg): ast.unparse(each.value) for each in keywords}
                if ast.unparse(owner) == "self":
                    return self._layer(f"self.{name}", given)
                return self._call(name, given if is_function else [owner, *given], named)
            case ast.Call(ast.Name(name), given, []):
                return self._layer(name, given)
        return None

    def _multiply(self, left: ast.expr, right: ast.expr) -> _Scores | None:
        if (old := self._read(left)) and not old.value:
            return replace(old, value=ast.unparse(right)) if old.normalised else None
        match right:
            case ast.Call(ast.Attribute(key, "transpose"), [*axes]):
                if {*map(ast.unparse, axes)} in _LAST_TWO:
                    return _Scores(ast.unparse(left), ast.unparse(key))
            case ast.Attribute(key, "mT"):
                return _Scores(ast.unparse(left), ast.unparse(key))
        return None

    def _layer(self, name: str, given: list[ast.expr]) -> _Scores | None:
        if len(given) != 1:
            return None
        if re.search(rf"{name} = (torch\.)?nn\.Softmax\((dim ?= ?)?-1\)", self._text):
            return self._call("softmax", given, {"dim": "-1"})
        if re.search(rf"{name} = (torch\.)?nn\.Dropout\(", self._text):
            return self._call("dropout", given, {"p": f"{name}.p", "training": f"{name}.training"})
        return None

    def _call(self, name: str, given: list[ast.expr], named: dict[str, str]) -> _Scores | None:
        if name in ("matmul", "bmm") and len(given) == 2:
            return self._multiply(*given)
        if not given or not (old := self._read(given[0])) or old.value:
            return None
        rest = [*map(ast.unparse, given[1:])]
        if name == "softmax" and not old.normalised and [*rest, *named.values()] == ["-1"]:
            return replace(old, normalised=True)
        if name == "dropout" and old.normalised and not old.dropout:
            values = dict(zip(("p", "training"), rest, strict=False)) | named
            rate = f"{values.get('p', 0.5)} if {values.get('training', True)} else 0.0"
            return replace(old, dropout=rate)
        if name.rstrip("_") == "masked_fill" and len(rest) == 2:
            return self._mask(old, *rest) if old == _Scores(old.query, old.key, old.scale) else None
        return None

    def _mask(self, old: _Scores, hidden: str, fill: str) -> _Scores | None:
        if not _INFINITE.fullmatch(fill):
            if not re.fullmatch(r"-[\d.e+]+", fill) or float(fill) > -_LEAST_FILL:
                return None
            return replace(old, mask=f"({hidden}).to(({old.query}).dtype) * {fill}")
        square = re.fullmatch(r"self\.(\w+)\[(?::, )*:(\w+), :\2\] == 0", hidden)
        lower = rf"""register_buffer\(\s*["']{square and square[1]}["'],\s*torch\.tril\("""
        if square and re.search(lower + r"\s*torch\.ones\([\w., ]+\)\s*\)", self._text):
            return replace(old, causal=True)
        return replace(old, mask=ast.unparse(ast.UnaryOp(ast.Invert(), _parsed(hidden))))


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body
