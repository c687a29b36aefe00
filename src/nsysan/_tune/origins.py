"""Follow a DataLoader's argument back to the place that an author would change."""

from collections.abc import Iterator

import libcst as cst

from nsysan._capture.hook.facts import Line
from nsysan._tune.source import SourceFile, Sources, keyword, last_name, positional


def is_plain(call: cst.Call, name: str) -> bool:
    """Whether the call itself decides the argument."""
    if (value := keyword(call, name)) is None:
        return not any(each.star == "**" for each in call.args)
    return isinstance(value, cst.Integer) or last_name(value) in ("True", "False", "None")


def find_origin(
    sources: Sources, lines: list[Line], call: cst.Call, name: str, old: object
) -> tuple[SourceFile, cst.CSTNode, str] | None:
    """A constant, or a call and its keyword. `lines`: that of the call, then its callers'.

    This is a guess. A trial shows whether the loader did get the value.
    """
    source, value = sources[lines[0].path], keyword(call, name)
    if is_plain(call, name):
        return source, call, name
    if isinstance(value, cst.BooleanOperation) and isinstance(value.operator, cst.And):
        value = value.left  # as in `pin and has_cuda`
    word, function = last_name(value) if value else name, source.function_of(call)
    if function and isinstance(value, cst.Name):
        by_place = [each.name.value for each in function.params.params if each.name.value != "self"]
        if word in (*by_place, *(each.name.value for each in function.params.kwonly_params)):
            callee = function.name.value
            calls = [c for at in lines[1:2] for c in sources[at.path].calls(at.number, callee)]
            if len(calls) != 1 or word in by_place[: len(positional(calls[0]))]:
                return None
            return find_origin(sources, lines[1:], calls[0], word, old)
    # Not `pin_memory=use_cuda`, whose constant means more.
    if not any(part in word.lower() for part in ("worker", "pin")):
        return None
    found = [each for each in _values_of(source, word) if each and source.text(each) == repr(old)]
    return (source, found[0], word) if len(found) == 1 else None


def _values_of(source: SourceFile, word: str) -> Iterator[cst.BaseExpression | None]:
    def is_word(node: cst.CSTNode) -> bool:
        text = node.raw_value if isinstance(node, cst.SimpleString) else ""
        return text.lstrip("-").replace("-", "_") == word

    kinds = cst.Assign, cst.AnnAssign, cst.DictElement, cst.Call
    for node in (node for kind in kinds for node in source.nodes(kind)):
        match node:
            case cst.Assign() if word in (last_name(each.target) for each in node.targets):
                yield node.value
            case cst.AnnAssign() if word == last_name(node.target):
                yield node.value
            case cst.DictElement() if is_word(node.key):
                yield node.value
            case cst.Call() if last_name(node.func) == "add_argument":
                yield keyword(node, "default") if any(map(is_word, positional(node))) else None
