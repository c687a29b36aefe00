"""Edits that change how batches reach the GPU, and leave the arithmetic alone."""

import ast

from nsysan._base.units import plural
from nsysan._tune.draft import Draft, location
from nsysan._tune.inside.messages import Line, Loader
from nsysan._tune.origins import set_at_origin
from nsysan._tune.source import NoEdit, Source, callee

_LAST_POSITION = 5  # DataLoader's sixth argument is num_workers
_REUSED = "Batches share a buffer, so one that is made ahead would overwrite the one in use."
_CHANGED = "A batch is changed in place after its upload, which an unfinished copy would see."


def workers(draft: Draft) -> None:
    if _loader(draft).iterable:
        raise NoEdit(
            "It reads an IterableDataset. Unless that shards itself by get_worker_info(), each "
            "worker repeats all of it; if it does, other workers give another order."
        )
    if draft.job.survey.buffer_reused:
        raise NoEdit(_REUSED)
    _set_argument(
        draft, "loader_workers", "num_workers", _loader(draft).workers, draft.choice.workers
    )


def persistent(draft: Draft) -> None:
    loader = _loader(draft)
    if loader.persistent or not (loader.workers or draft.choice.workers):
        raise NoEdit("The loader starts no workers anew.")
    if loader.changes or loader.iterable:
        raise NoEdit("The data set may change between epochs, which lasting workers would miss.")
    _set_argument(draft, "persistent_workers", "persistent_workers", False, True)


def pinned(draft: Draft) -> None:
    job, survey = draft.job, draft.job.survey
    if not job.cuda:
        raise NoEdit("The job uses no GPU.")
    if survey.buffer_reused or survey.changed_after_upload:
        raise NoEdit(_REUSED if survey.buffer_reused else _CHANGED)
    before = len(draft.changes)
    if job.loader and not job.loader.pinned:
        _set_argument(draft, "pinned_async_copy", "pin_memory", False, True)
    # Pageable memory is read before the call returns. A pinned buffer of the program's own is
    # read later, by when it may have been filled again.
    unsafe = {each.line for each in survey.uploads if each.pinned and not each.from_loader}
    lines = {each.line for each in survey.uploads if each.blocking}
    for line in sorted(lines - unsafe - set(survey.downloads)):
        _unblock(draft, line)
    if len(draft.changes) == before:
        raise NoEdit(
            "A blocking upload reads a pinned buffer that the program may fill again."
            if lines & unsafe
            else "No line of the program makes an upload that could stop blocking."
        )


def copy_stream(draft: Draft) -> None:
    loader, survey = _loader(draft), draft.job.survey
    if survey.buffer_reused or survey.changed_after_upload:
        raise NoEdit(_REUSED if survey.buffer_reused else _CHANGED)
    if not survey.whole_batch_uploaded:
        raise NoEdit("The loop does not upload each tensor of a batch as it comes.")
    if not (loader.pinned or "pinned_async_copy" in draft.choice.fixes):
        raise NoEdit("It needs pinned batches.")
    if loader.iterated_at is None or (batches := _iterated(draft, loader.iterated_at)) is None:
        raise NoEdit("A library iterates over the loader, so there is no loop to edit.")
    if not survey.has_nsysan:
        raise NoEdit("It imports nsysan.torch: install nsysan in the job's Python.")
    line, source = loader.iterated_at, draft.source(loader.iterated_at)
    device = _device_in_loop(draft, line)
    source.need_import("from nsysan.torch import CudaPrefetcher")
    source.wrap(batches, "CudaPrefetcher(", f", {device})" if device else ")")
    draft.note("copy_stream", line, "Iterate over CudaPrefetcher, whose batches are on the GPU.")


def keep_cache(draft: Draft) -> None:
    for line in draft.job.cache_emptied:
        block, index = draft.source(line).blocks(line.number)[-1]
        call = getattr(block[index], "value", None)
        if isinstance(call, ast.Call) and callee(call) == "empty_cache":
            draft.source(line).remove(line.number)
            draft.note("keep_allocator_cache", line, "Remove empty_cache().")
    if not any(change.fix == "keep_allocator_cache" for change in draft.changes):
        raise NoEdit("No line of the loop calls empty_cache().")


def _loader(draft: Draft) -> Loader:
    if draft.job.loader is None or draft.job.loader.line is None:
        raise NoEdit("No DataLoader that the program makes feeds the loop.")
    return draft.job.loader


def _set_argument(draft: Draft, fix: str, name: str, old: object, value: object) -> None:
    loader = _loader(draft)
    line = loader.line
    assert line is not None
    source = draft.source(line)
    names = (loader.kind, "DataLoader", "__init__")
    calls = source.calls(line.number, names.__contains__)
    if loader.direct:  # It may be imported under another name, or share its line.
        calls = (calls or source.calls(line.number, lambda _: True))[:1]
    if len(calls) != 1:
        draft.loader_arguments[name] = value
        text = f"A library makes the DataLoader under this line. Have it set {name}={value}."
        draft.note(fix, line, text, in_patch=False)
        return
    if len(calls[0].args) > _LAST_POSITION:
        raise NoEdit(f"The DataLoader at {location(line)} takes its settings by position.")
    # At its origin a setting stays adjustable, and reaches the loader for validation too.
    if draft.job.origins_hold and not loader.beside_iterable:
        lines = [line, *loader.callers]
        if origin := set_at_origin(draft, lines, calls[0], name, old, value):
            draft.note(fix, origin, f"{name}={value}.")
            return
    given = next((each.value for each in calls[0].keywords if each.arg == name), None)
    source.set_keyword(calls[0], name, value)
    instead = f", in place of {ast.unparse(given)}" if given else ""
    draft.note(fix, line, f"{name}={value}{instead}.")


def _unblock(draft: Draft, line: Line) -> None:
    source = draft.source(line)
    calls = source.calls(line.number, ("to", "cuda").__contains__)
    # A copy to the host that does not block hands over memory that is not yet filled.
    function = source.function_at(line.number)
    callers = [
        node
        for node in ast.walk(source.tree)
        if function and isinstance(node, ast.Call) and callee(node) == function.name
    ]
    if any("cpu" in source.text(call) for call in calls + callers):
        return
    calls = [call for call in calls if len(call.args) <= 1 + (callee(call) == "to")]
    for call in calls:
        source.set_keyword(call, "non_blocking", True)
    if calls:
        draft.note("pinned_async_copy", line, f"non_blocking=True in {plural(len(calls), 'call')}.")


def _iterated(draft: Draft, line: Line) -> ast.expr | None:
    source = draft.source(line)
    if calls := source.calls(line.number, ("iter", "enumerate").__contains__):
        return calls[0].args[0] if len(calls) == 1 and calls[0].args else None
    loops = (node for node in ast.walk(source.tree) if isinstance(node, ast.For))
    return next(
        (each.iter for each in loops if line.number in (each.lineno, each.iter.lineno)), None
    )


def _device_in_loop(draft: Draft, loop: Line) -> str | None:
    """What the loop's own uploads call the device, if that name is known where the loop begins."""
    source = draft.source(loop)
    for upload in draft.job.survey.uploads:
        line = upload.line
        same = line.path == loop.path and upload.from_loader
        if same and source.function_at(line.number) is source.function_at(loop.number):
            for call in source.calls(line.number, "to".__eq__):
                if call.args and _is_settled(source, call.args[0], loop, line):
                    return source.text(call.args[0])
    return None


def _is_settled(source: Source, value: ast.expr, loop: Line, upload: Line) -> bool:
    assigned = {
        node.id
        for node in ast.walk(source.tree)
        if isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Store)
        and loop.number <= node.lineno <= upload.number
    }
    used = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
    return isinstance(value, ast.Name | ast.Attribute | ast.Constant) and not used & assigned
