"""Which names statements read and write, and where the training step lies."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import libcst as cst
from libcst import matchers

from nsysan._analysis.fixes.fix import Unfit
from nsysan._tune.draft import PatchDraft
from nsysan._tune.source import SourceFile, last_name


class Flow(NamedTuple):
    """An attribute of `self` counts as a name."""

    reads: list[str]  # before they are written here
    writes: list[str]


def as_ast(node: Any) -> ast.Module:
    return ast.parse(cst.Module([]).code_for_node(node))


def flow(statements: Sequence[Any]) -> Flow:
    reads, writes = dict[str, None](), dict[str, None]()
    for part in (part for each in statements for part in _in_order(as_ast(each))):
        inner = {
            n
            for e in ast.walk(part)
            if isinstance(e, ast.comprehension)
            for n, _ in _names(e.target)
        }
        inner |= {each.arg for each in ast.walk(part) if isinstance(each, ast.arg)}
        names = [(name, stores) for name, stores in _names(part) if name not in inner]
        updates = isinstance(part, ast.AugAssign)
        reads |= {n: None for n, stores in names if (updates or not stores) and n not in writes}
        writes |= {name: None for name, stores in names if stores}
    return Flow(list(reads), list(writes))


def surely_written(node: ast.AST) -> set[str]:
    """Whichever way its branches go."""
    match node:
        case ast.If(_, body, other):
            one, two = (surely_written(ast.Module(each, [])) for each in (body, other))
            return one & two
        case ast.Module(body) | ast.With(_, body):
            return {name for each in body for name in surely_written(each)}
        case ast.Assign() | ast.AnnAssign():
            return {name for name, stores in _names(node) if stores}
    return set()


def called(node: cst.CSTNode) -> set[str]:
    calls: Any = matchers.findall(node, matchers.Call())
    return {last_name(each.func) for each in calls}


def training_block(draft: PatchDraft) -> tuple[SourceFile, Sequence[cst.CSTNode], set[int]]:
    """The innermost block that holds all passes and updates; and their lines."""
    facts = draft.facts
    if len({region.start.path for region in facts.regions}) != 1:
        raise Unfit("The forward and backward passes do not lie in one function.")
    source = draft.sources[facts.regions[0].start.path]

    def home(line: int) -> cst.FunctionDef | None:
        block, index = source.statements(line)[-1]
        return source.function_of(block.body[index])

    lines = {n for region in facts.regions for n in (region.start.number, region.end)}
    if len(homes := set(map(home, lines))) > 1:
        raise Unfit("The forward and backward passes do not lie in one function.")
    lines |= {n for path, n in facts.updates if path == source.path and home(n) in homes}
    around = [[block for block, _ in source.statements(line)] for line in lines]
    block = [each for each in around[0] if all(each in blocks for blocks in around)][-1]
    return source, block.body, lines


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    """Simple statements, and the heads of the others."""
    children = list(ast.iter_child_nodes(node))
    if not any(isinstance(each, ast.stmt) for each in children):
        yield node
        return
    for each in children:
        yield from _in_order(each)


def _names(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """And whether it is stored to."""
    match node:
        case ast.Attribute(ast.Name("self"), name, context):
            yield f"self.{name}", isinstance(context, ast.Store)
        case ast.Name(name, context):
            yield name, isinstance(context, ast.Store)
        case _:
            for each in ast.iter_child_nodes(node):
                yield from _names(each)
