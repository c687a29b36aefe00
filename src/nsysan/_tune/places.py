"""From the lines that a run has seen to the nodes that an edit changes."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst
from libcst import matchers

from nsysan._analysis.fixes.fix import Unfit
from nsysan._capture.hook.facts import Facts, Line, LoaderFacts, Region
from nsysan._tune.source import SourceFile, Sources, keyword, last_name, positional

_MOVES = "to", "cuda"
_TO_NUMPY = re.compile(r"^(np|numpy|plt|cv2)\.|\.numpy\(\)$")
_OF_ANY_DEVICE = re.compile(r"cpu|\.(item|tolist|size|shape)\b|\blen\(")
_CASTS = {
    "tensor": "{0} = {0}.float()",
    "nest": "{0} = torch.utils._pytree.tree_map_only("
    "torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, {0})",
}


def loader_call(source: SourceFile, loader: LoaderFacts, line: int) -> cst.Call | None:
    calls = source.calls(line, loader.kind, "DataLoader", "__init__")
    if loader.direct:  # It may be kept in a variable.
        calls = calls[:1] or source.calls(line)
    return calls[0] if len(calls) == 1 else None


def find_origin(
    sources: Sources, lines: list[Line], call: cst.Call, name: str
) -> tuple[str, cst.Call, str] | None:
    """The file, call and keyword from which a function's parameter brings this argument.

    `lines`: that of the call, then its callers'. A trial shows whether the guess was right.
    """
    value, function = keyword(call, name), sources[lines[0].path].function_of(call)
    if isinstance(value, cst.BooleanOperation) and isinstance(value.operator, cst.And):
        value = value.left  # as in `pin and has_cuda`
    if not (function and isinstance(value, cst.Name) and lines[1:]):
        return None
    word, (path, number) = value.value, lines[1]
    by_place = [each.name.value for each in function.params.params if each.name.value != "self"]
    known = word in (*by_place, *(each.name.value for each in function.params.kwonly_params))
    calls = sources[path].calls(number, function.name.value)
    if not known or len(calls) != 1 or word in by_place[: len(positional(calls[0]))]:
        return None
    return find_origin(sources, lines[1:], calls[0], word) or (path, calls[0], word)


def blocking_uploads(sources: Sources, facts: Facts) -> Iterator[tuple[Line, list[cst.Call]]]:
    """Those that can safely stop blocking."""
    unsafe = {each.line for each in facts.uploads if each.must_block}
    blocking = {each.line for each in facts.uploads if each.blocking}
    for line in sorted(blocking - unsafe - set(facts.downloads)):
        source = sources[line.path]
        calls = source.calls(line.number, *_MOVES)
        calls = [c for c in calls if len(positional(c)) <= 1 + (last_name(c.func) == "to")]
        if calls and not _may_download(source, calls):
            yield line, calls


def _may_download(source: SourceFile, calls: list[cst.Call]) -> bool:
    """In code that no trial reached. Without blocking, it would hand over unfilled memory."""
    arguments = [each for call in calls for each in call.args]
    if function := source.function_of(calls[0]):
        for call in source.nodes(cst.Call):
            arguments += call.args[1:] if last_name(call.func) == function.name.value else []
    return any("cpu" in text and "cuda" not in text for text in map(source.text, arguments))


def iterated(source: SourceFile, line: int) -> cst.BaseExpression | None:
    if calls := source.calls(line, "iter", "enumerate", "tqdm"):
        inner = [each for call in calls for each in positional(call)[:1] if each not in calls]
        return inner[0] if len(inner) == 1 else None
    loops = source.nodes(cst.For)
    starts = ((each.iter, [source.lines(each)[0], source.lines(each.iter)[0]]) for each in loops)
    return next((batches for batches, lines in starts if line in lines), None)


def _loop_over(source: SourceFile, batches: cst.CSTNode) -> cst.For | None:
    loop = next((each for each in source.around(batches) if isinstance(each, cst.For)), None)
    return loop if loop and source.lines(batches)[0] in source.lines(loop.iter) else None


def unused_parts(source: SourceFile, batches: cst.CSTNode) -> int:
    """How many parts of a batch the loop takes under a name like `_`."""
    loop = _loop_over(source, batches)
    return len(matchers.findall(loop.target, matchers.Name("_"))) if loop else 0


def host_use(source: SourceFile, batches: cst.CSTNode) -> int | None:
    """A line of the loop that hands a part of the batch to numpy, whether or not it has run."""
    if not (loop := _loop_over(source, batches)):
        return None
    parts = _names(source, loop.target)
    if isinstance(loop.target, cst.Tuple) and "enumerate(" in source.text(loop.iter):
        parts = _names(source, loop.target.elements[-1])
    for call in matchers.findall(loop.body, matchers.Call()):
        text = source.text(call)
        needs_host = _TO_NUMPY.search(text) and not _OF_ANY_DEVICE.search(text)
        if needs_host and parts & _names(source, call):
            return source.lines(call)[0]
    return None


def device_in_loop(source: SourceFile, facts: Facts, batches: cst.CSTNode) -> str | None:
    """What the loop's own uploads call the device, if that name is known where the loop begins."""
    lines = (u.line.number for u in facts.uploads if u.from_loader and u.line.path == source.path)
    for line in lines:
        between = range(source.lines(batches)[0], line + 1)
        assigned = _assigned(source, source.module, between)
        for call in source.calls(line, "to"):
            for device in positional(call)[:1]:
                plain = isinstance(device, cst.Name | cst.Attribute | cst.SimpleString)
                same = source.function_of(call) is source.function_of(batches)
                if plain and same and not _names(source, device) & assigned:
                    return source.text(device)
    return None


def forward_pass(source: SourceFile, region: Region, updates: list[Line]) -> Sequence[cst.CSTNode]:
    """From the first call of a model to the last."""
    start, ends = region.start.number, dict(source.statements(region.end))
    block, first = next(each for each in reversed(source.statements(start)) if each[0] in ends)
    statements: Sequence[cst.CSTNode] = block.body[first : ends[block] + 1]
    # Autocast keeps its copies of the weights until the block ends, so no update may lie in it.
    # A bare `x.step()` counts too, as it may run only now and then.
    bare = matchers.Call(matchers.Attribute(attr=matchers.Name("step")), args=[])
    seen = {line.number for line in updates if line.path == source.path}
    stops = [bool(seen & {*source.lines(s)} or matchers.findall(s, bare)) for s in statements]
    if not (statements := statements[: [*stops, True].index(True)]):
        raise Unfit(f"{source.name}:{start} holds both the forward and the backward pass.")
    # Around the program's own autocast, turned off, ours would do nothing.
    while len(statements) == 1 and isinstance(only := statements[0], cst.With):
        if not isinstance(only.body, cst.IndentedBlock):
            break
        statements = only.body.body
    return statements


def casts_back(source: SourceFile, statements: Sequence[cst.CSTNode], region: Region) -> list[str]:
    """Statements that hand on in float32 what these make and other code reads."""
    assigned = {name for each in statements for name in _assigned(source, each)} - {"self"}
    if not assigned or any(matchers.findall(each, matchers.Return()) for each in statements):
        raise Unfit(f"{source.name}:{region.start.number} would hand on half precision.")
    inside, home, casts = (
        {n for s in statements for n in source.lines(s)},
        source.function_of(statements[0]),
        [],
    )
    for name in sorted(assigned & region.floats.keys()):
        nodes = [*source.nodes(cst.Name), *source.nodes(cst.Attribute)]
        uses = (n for n in nodes if source.lines(n)[0] not in inside and source.text(n) == name)
        readers = [
            next(source.around(use))
            for use in uses
            if (there := source.function_of(use)) is home
            or "." in name
            or (there and name not in _assigned(source, there))
        ]
        if region.floats[name] != "tensor":  # A model's own loss is float32.
            readers = [each for each in readers if last_name(each) != "loss"]
        if readers and region.floats[name] == "object":
            raise Unfit(f"`{name}` would hand on half precision, and cannot be cast back.")
        casts += [_CASTS[region.floats[name]].format(name)] if readers else []
    return casts


def _names(source: SourceFile, node: cst.CSTNode) -> set[str]:
    return set(map(source.text, matchers.findall(node, matchers.Name() | matchers.Attribute())))


def _assigned(source: SourceFile, node: cst.CSTNode, lines: range | None = None) -> set[str]:
    stores = matchers.AssignTarget() | matchers.AugAssign() | matchers.AnnAssign() | matchers.For()
    targets = (each.target for each in matchers.findall(node, stores))  # type: ignore[attr-defined]
    within = (each for each in targets if lines is None or source.lines(each)[0] in lines)
    return {name for each in within for name in _names(source, each)}
