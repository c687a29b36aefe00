"""Keep `total += x.item()` on the GPU, and read the total where it is used."""

from typing import Any

import libcst as cst
from libcst import matchers as m

from nsysan._capture.hook.facts import Line
from nsysan._tune.draft import PatchDraft
from nsysan._tune.reshaping.flow import flow
from nsysan._tune.source import SourceFile

_ITEM = m.Call(m.Attribute(attr=m.Name("item")), [])
_NUMBER = m.Integer() | m.Float()
_NUMBERS = _NUMBER | m.Tuple([m.ZeroOrMore(m.Element(_NUMBER))])
# The last would print its own code, as in f"{total=}".
_UNSAFE = m.NameItem() | m.Param() | m.For() | m.FormattedStringExpression(equal=m.AssignEqual())


def make(draft: PatchDraft) -> None:
    for line, is_float in draft.facts.reads:
        source = draft.sources[line.path]
        for each in source.nodes(cst.AugAssign):
            is_sum = m.matches(each, m.AugAssign(m.Name(), m.AddAssign()))
            if is_sum and line.number in source.lines(each):
                _keep(draft, source, each, is_float)


def _keep(draft: PatchDraft, source: SourceFile, total: cst.AugAssign, is_float: bool) -> None:
    read: Any = total.value
    while is_float and m.matches(read, m.BinaryOperation(operator=m.Multiply() | m.Divide())):
        read = read.left
    if not m.matches(read, _ITEM) or (uses := _uses(source, total)) is None:
        return
    name, line = source.text(total.target), Line(source.path, source.lines(total)[0])
    rewrite = draft.at(line, f"Sum {name} on the GPU, and read it where it is used.")
    # In 64 bits, as Python's own numbers are.
    wide = "double" if is_float else "long"
    rewrite.replace(read, f"{source.text(read.func.value)}.detach().{wide}()")
    for use in uses:
        rewrite.replace(use, "float({})" if is_float else "int({})")


def _uses(source: SourceFile, total: cst.AugAssign) -> list[cst.Name] | None:
    """Where the total is read. None unless all else that is done to it is to set it to a number."""
    name, home, uses = source.text(total.target), source.function_of(total), []
    for each in (each for each in source.nodes(cst.Name) if each.value == name):
        around = list(source.around(each))
        is_other = each in (getattr(around[0], "attr", None), getattr(around[0], "keyword", None))
        if is_other or around[0] is total or (home and home not in around):
            continue
        small = next((e for e in around if isinstance(e, cst.BaseSmallStatement)), None)
        if source.function_of(each) is not home or m.matches(around[0], _UNSAFE):
            return None
        if small and name in flow([small]).writes:
            if not m.matches(small, m.Assign(value=_NUMBERS)):
                return None
        else:
            uses.append(each)
    return uses
