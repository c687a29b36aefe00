"""The fixes that tune can make, in the order of their edits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nsysan._base.errors import NsysanError
from nsysan._tune import compute_edits as compute
from nsysan._tune import feeding_edits as feeding
from nsysan._tune.draft import Choice, Draft, Job
from nsysan._tune.source import NoEdit


@dataclass(frozen=True)
class Switch:
    id: str
    title: str
    edit: Callable[[Draft], None]
    #: What --allow must name, for a fix that changes numerics.
    permit: str | None = None


# Autocast indents lines, so it follows the edits that put new lines before them.
_SWITCHES = (
    Switch("loader_workers", "{workers} workers", feeding.workers),
    Switch("persistent_workers", "persistent workers", feeding.persistent),
    Switch("pinned_async_copy", "pinned, non-blocking uploads", feeding.pinned),
    Switch("copy_stream", "copy stream", feeding.copy_stream),
    Switch("keep_allocator_cache", "no empty_cache()", feeding.keep_cache),
    Switch("tf32", "TF32", compute.tf32, "tf32"),
    Switch("channels_last", "channels_last", compute.channels_last, "channels_last"),
    Switch("fused_optimizer", "fused optimizer", compute.fused_optimizer, "fused_optimizer"),
    Switch("compile", "torch.compile", compute.compile_model, "compile"),
    Switch("cuda_graph", "CUDA graphs of the model", compute.cuda_graph, "compile"),
    Switch("mixed_precision", "bfloat16 autocast", compute.mixed_precision, "mixed_precision"),
)
SWITCHES = {switch.id: switch for switch in _SWITCHES}
PERMITS = list(dict.fromkeys(switch.permit for switch in _SWITCHES if switch.permit))


def permits(given: Iterable[str]) -> frozenset[str]:
    names = {name for each in given for name in each.split(",") if name}
    if unknown := sorted(names - {*PERMITS, "all"}):
        raise NsysanError(f"--allow takes {', '.join(PERMITS)} or all, not {unknown[0]!r}.")
    return frozenset(PERMITS if "all" in names else names)


def ordered(fixes: Iterable[str]) -> list[str]:
    chosen = set(fixes)
    return [fix for fix in SWITCHES if fix in chosen]


def title(fixes: Iterable[str], workers: int | None) -> str:
    words = " + ".join(SWITCHES[fix].title.format(workers=workers) for fix in ordered(fixes))
    return words.replace("1 workers", "1 worker") if workers == 1 else words


def changes_numerics(fixes: Iterable[str]) -> bool:
    return any(SWITCHES[fix].permit for fix in fixes)


def make_draft(job: Job, choice: Choice) -> Draft:
    """Raises NoEdit if any of the fixes cannot be made."""
    if changes_numerics(choice.fixes) and not job.has_losses:
        raise NoEdit("No backward pass starts from a loss, so the work could not be checked.")
    draft = Draft(job, choice)
    for fix in ordered(choice.fixes):
        SWITCHES[fix].edit(draft)
    draft.edited()
    return draft
