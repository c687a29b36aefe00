"""A set of fixes, made on copies of the user's files. A trial runs the very text of the patch."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from nsysan._results.tuning import Change
from nsysan._tune.inside.messages import Line, Loader, Order, Survey
from nsysan._tune.source import Source, unified_diff


@dataclass(frozen=True)
class Job:
    """What is known of the unedited program."""

    survey: Survey
    loader: Loader | None
    cache_emptied: list[Line]
    cuda: bool
    has_losses: bool
    #: False once a setting that was changed at its origin has not reached the loader.
    origins_hold: bool = True


@dataclass(frozen=True)
class Choice:
    fixes: frozenset[str] = frozenset()
    workers: int | None = None


@dataclass
class Draft:
    job: Job
    choice: Choice
    changes: list[Change] = field(default_factory=list)
    #: For a loader that has no line to edit, and is switched as it is made.
    loader_arguments: dict[str, object] = field(default_factory=dict)
    _sources: dict[str, Source] = field(default_factory=dict)

    def source(self, line: Line) -> Source:
        if line.path not in self._sources:
            self._sources[line.path] = Source(Path(line.path))
        return self._sources[line.path]

    def note(self, fix: str, line: Line, text: str, *, in_patch: bool = True) -> None:
        self.changes.append(Change(fix, location(line), text, in_patch))

    def edited(self) -> dict[str, bytes]:
        texts = {path: source.edited() for path, source in sorted(self._sources.items())}
        return {path: text for path, text in texts.items() if text != self._sources[path].original}

    def order(self, base: Order) -> Order:
        line = self.job.loader.line if self.job.loader and self.loader_arguments else None
        # PyTorch 2.11 caches compiled graphs without their autocast type. Neither another trial
        # nor the user's next run may be handed this one's.
        tag = "+".join(sorted(self.choice.fixes & {"compile", "mixed_precision"}))
        return replace(
            base,
            sources=self.edited(),
            loader_line=line,
            loader_arguments=self.loader_arguments,
            environment={"TORCH_COMPILE_CACHE_KEY_TAG": f"nsysan-{tag}"} if tag else {},
        )

    def diff(self) -> tuple[bytes, Path]:
        """The patch, and the folder to apply it in: this one, unless a file lies outside."""
        edited = self.edited()
        here = os.path.realpath(".")
        inside = all(Path(path).is_relative_to(here) for path in edited)
        root = here if inside else os.path.commonpath(list(map(os.path.dirname, edited)))
        parts = (
            unified_diff(os.path.relpath(path, root), self._sources[path].original, text)
            for path, text in edited.items()
        )
        return b"".join(parts), Path(root)


def location(line: Line) -> str:
    inside = Path(line.path).is_relative_to(os.path.realpath("."))
    return f"{os.path.relpath(line.path) if inside else line.path}:{line.number}"
