"""Edits that change the arithmetic, and so are made only when they are allowed."""

import ast

from nsysan._tune.draft import Draft, location
from nsysan._tune.inside.messages import Line, Model, Region
from nsysan._tune.source import NoEdit, Source, callee

_NO_NAME = "The program has no name for the model where it makes its optimizer."
_NO_TENSOR_CORES = "It needs a GPU of the Ampere generation or later."
_GRAPHS = "reduce-overhead"


def tf32(draft: Draft) -> None:
    survey = draft.job.survey
    if survey.tf32:
        raise NoEdit("It is on already.")
    if not survey.ampere:
        raise NoEdit(_NO_TENSOR_CORES)
    # By then the program has made its own settings.
    lines = [each.line for each in survey.models] + [each.line for each in survey.optimizers]
    if (line := next(filter(None, lines), None)) is None:
        raise NoEdit(_NO_NAME)
    _insert(draft, "tf32", line, 'torch.set_float32_matmul_precision("high")')


def mixed_precision(draft: Draft) -> None:
    job, survey = draft.job, draft.job.survey
    if survey.autocast or (survey.models and not any(model.float32 for model in survey.models)):
        raise NoEdit("The model runs in half precision already.")
    if job.cuda and not survey.ampere:
        raise NoEdit(_NO_TENSOR_CORES)
    autocast = f'torch.autocast("{"cuda" if job.cuda else "cpu"}", dtype=torch.bfloat16)'
    if not survey.regions:  # A library calls the model.
        for name, line in _named(survey.models):
            _insert(draft, "mixed_precision", line, f"{name}.forward = {autocast}({name}.forward)")
    covered: set[Line] = set()
    for region in sorted(survey.regions, key=lambda each: each.start):
        if region.start in covered:
            continue
        source = draft.source(region.start)
        statements = _forward_pass(source, region)
        first, last = statements[0].lineno, statements[-1].end_lineno or 0
        covered |= {Line(region.start.path, number) for number in range(first, last + 1)}
        source.need_import("import torch")
        source.enclose(statements, f"with {autocast}:")
        text = "Run the forward pass under bfloat16 autocast. Its outputs are bfloat16."
        draft.note("mixed_precision", Line(region.start.path, first), text)


def channels_last(draft: Draft) -> None:
    models = [model for model in draft.job.survey.models if model.convolves]
    if not models:
        raise NoEdit("The model has no 2D convolutions that are not channels_last.")
    for name, line in _named(models):
        _insert(draft, "channels_last", line, f"{name}.to(memory_format=torch.channels_last)")


def fused_optimizer(draft: Draft) -> None:
    optimizers = [each for each in draft.job.survey.optimizers if each.can_fuse]
    if not optimizers:
        raise NoEdit("The optimizer is fused already, or has no fused form.")
    for line, kind in dict.fromkeys((each.line, each.kind) for each in optimizers):
        calls = draft.source(line).calls(line.number, kind.__eq__) if line else []
        if line is None or not calls:
            where = f" under {location(line)}" if line else ""
            raise NoEdit(f"No line calls {kind} by name. Give fused=True to the one made{where}.")
        for call in calls:
            draft.source(line).set_keyword(call, "fused", True)
            if any(keyword.arg == "foreach" for keyword in call.keywords):
                draft.source(line).set_keyword(call, "foreach", False)
        draft.note("fused_optimizer", line, f"{kind}(..., fused=True).")


def compile_model(draft: Draft) -> None:
    if draft.job.survey.compiled:
        raise NoEdit("The program uses torch.compile already.")
    mode = f'mode="{_GRAPHS}"' if "cuda_graph" in draft.choice.fixes else ""
    models = draft.job.survey.models
    for line in dict.fromkeys(each.line for each in models if each.stock and each.line):
        _insert(draft, "compile", line, "torch._dynamo.config.wrap_top_frame = True")
    # Unlike `model = torch.compile(model)`, this leaves the keys of a checkpoint as they are.
    for name, line in _named(models):
        _insert(draft, "compile", line, f"{name}.compile({mode})")


def cuda_graph(draft: Draft) -> None:
    if not draft.job.cuda:
        raise NoEdit("The job uses no GPU.")
    if "compile" in draft.choice.fixes:
        return
    line = draft.job.survey.compile_line
    calls = draft.source(line).calls(line.number, "compile".__eq__) if line else []
    if line is None or len(calls) != 1:
        raise NoEdit("It needs a call of torch.compile to edit.")
    if any(keyword.arg != "fullgraph" for keyword in calls[0].keywords):
        raise NoEdit(f"The call of torch.compile at {location(line)} has settings of its own.")
    draft.source(line).set_keyword(calls[0], "mode", _GRAPHS)
    draft.note("cuda_graph", line, f'mode="{_GRAPHS}".')


def _insert(draft: Draft, fix: str, line: Line, code: str) -> None:
    source = draft.source(line)
    if not draft.job.survey.optimizers:  # Then the line is one that led to a call of the model.
        around = (block[index] for block, index in source.blocks(line.number))
        loops = (each.lineno for each in around if isinstance(each, ast.For | ast.While))
        line = line._replace(number=next(loops, line.number))
    if "torch." in code:
        source.need_import("import torch")
    source.insert_before(line.number, code)
    draft.note(fix, line, f"Add {code} before this line.")


def _named(models: list[Model]) -> list[tuple[str, Line]]:
    named = [(model.name, model.line) for model in models if model.name and model.line]
    if not named:
        raise NoEdit(_NO_NAME)
    return named


def _forward_pass(source: Source, region: Region) -> list[ast.stmt]:
    """From the call of the model to the last statement that makes the loss."""
    start, blocks = region.start.number, source.blocks(region.start.number)
    if region.end is None:
        block, first = blocks[-1]
        statements = block[first:]
    else:
        ends = {id(block): index for block, index in source.blocks(region.end)}
        block, first = next(each for each in reversed(blocks) if id(each[0]) in ends)
        backward, statements = block[ends[id(block)]], block[first : ends[id(block)]]
        needed = _names(backward, ast.Load)
        making = [n for n, each in enumerate(statements, 1) if _names(each, ast.Store) & needed]
        statements = statements[: max(making, default=None)]
    # Autocast keeps its copies of the weights until the block ends, so no update may lie in it.
    updates = [n for n, each in enumerate(statements) if _updates(each)]
    if not (statements := statements[: min(updates, default=None)]):
        raise NoEdit(f"{source.name}:{start} holds both the forward and the backward pass.")
    # Around the program's own autocast, turned off, ours would do nothing.
    while len(statements) == 1 and isinstance(statements[0], ast.With):
        statements = statements[0].body
    return statements


def _names(node: ast.AST, use: type) -> set[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return {ast.unparse(name) for name in names if isinstance(name.ctx, use)}


def _updates(statement: ast.stmt) -> bool:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(callee(call).endswith(("backward", "step")) for call in calls)
