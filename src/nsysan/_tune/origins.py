"""Follow a DataLoader's argument back to the constant that an author would change."""

import ast
from collections.abc import Iterator

from nsysan._tune.draft import Draft
from nsysan._tune.inside.messages import Line
from nsysan._tune.source import callee


def set_at_origin(
    draft: Draft, lines: list[Line], call: ast.Call, name: str, old: object, new: object
) -> Line | None:
    """`lines`: that of the call, then its callers'. Returns the edited one, if there is an origin.

    This is a guess. A trial shows whether the loader did get the value.
    """
    line, source = lines[0], draft.source(lines[0])
    value = next((each.value for each in call.keywords if each.arg == name), None)
    spread = any(each.arg is None for each in call.keywords)
    if isinstance(value, ast.Constant) or (value is None and not spread):
        source.set_keyword(call, name, new)
        return line
    if isinstance(value, ast.BoolOp) and isinstance(value.op, ast.And):
        value = value.values[0]  # as in `pin and has_cuda`
    word = name if value is None else _last_name(value)
    function = source.function_at(line.number)
    if function and isinstance(value, ast.Name) and word in _parameters(function):
        if len(lines) < 2:
            return None
        calls = draft.source(lines[1]).calls(lines[1].number, function.name.__eq__)
        positional = [each.arg for each in function.args.args if each.arg != "self"]
        if len(calls) != 1 or word in positional[: len(calls[0].args)]:
            return None
        return set_at_origin(draft, lines[1:], calls[0], word, old, new)
    # Not `pin_memory=use_cuda`, whose constant means more.
    if not word or not any(part in word.lower() for part in ("worker", "pin")):
        return None
    constants = [
        each
        for each in _values_of(source.tree, word)
        if isinstance(each, ast.Constant) and repr(each.value) == repr(old)
    ]
    if len(constants) != 1:
        return None
    source.replace(constants[0], repr(new))
    return Line(line.path, constants[0].lineno)


def _values_of(tree: ast.AST, word: str) -> Iterator[ast.expr | None]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield node.value if word in map(_last_name, targets) else None
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value for key, value in pairs if getattr(key, "value", None) == word)
        elif isinstance(node, ast.Call) and callee(node) == "add_argument":
            flags = (str(getattr(each, "value", "")) for each in node.args)
            if word in (flag.lstrip("-").replace("-", "_") for flag in flags):
                yield from (each.value for each in node.keywords if each.arg == "default")


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _parameters(function: ast.FunctionDef) -> set[str]:
    return {each.arg for each in (*function.args.args, *function.args.kwonlyargs)}
