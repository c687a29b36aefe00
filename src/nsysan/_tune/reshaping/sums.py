"""Keep `total += x.item()` and `items.append(x.item())` on the GPU until they are used."""

from typing import Any

import libcst as cst
from libcst import matchers as m

from nsysan._capture.hook.facts import Line
from nsysan._tune.draft import PatchDraft
from nsysan._tune.reshaping.flow import flow
from nsysan._tune.source import SourceFile

_ITEM = m.Call(m.Attribute(attr=m.Name("item")), [])
_APPEND = m.Call(m.Attribute(m.Name(), m.Name("append")), [m.Arg(_ITEM, star="")])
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
        for call in source.calls(line.number, "append"):
            if m.matches(call, _APPEND):
                _keep_items(draft, source, call)


def _keep_items(draft: PatchDraft, source: SourceFile, call: Any) -> None:
    """Where a list is begun before a loop, which does no more with it than this."""
    name, home = call.func.value.value, source.function_of(call)
    loop = next((e for e in source.around(call) if isinstance(e, cst.For | cst.While)), None)
    if not loop or source.function_of(loop) is not home:
        return
    block: Any = next(source.around(loop))
    before = [e for e in block.body[: block.body.index(loop)] if m.findall(e, m.Name(name))]
    begun = m.SimpleStatementLine([m.Assign([m.AssignTarget(m.Name(name))], m.List([]))])
    uses = m.findall(home or source.module, m.Name(name))
    # A handler or another function could look at it before the loop is over.
    is_seen = any(isinstance(each, cst.Try) for each in source.around(loop)) or any(
        source.function_of(each) is not home or m.matches(next(source.around(each)), _UNSAFE)
        for each in uses
    )
    if is_seen or len(m.findall(loop, m.Name(name))) > 1:
        return
    if before and m.matches(before[-1], begun):
        line, read = Line(source.path, source.lines(call)[0]), call.args[0].value
        rewrite = draft.at(line, f"Keep {name} on the GPU, and read it after the loop.")
        rewrite.replace(read, f"{source.text(read.func.value)}.detach().clone()")
        rewrite.insert_after(loop, f"{name} = [each.item() for each in {name}]")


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
