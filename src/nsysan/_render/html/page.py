"""The pages: of traces, of a job's ranks alone, and of a tuning."""

import os
import re
import shlex
from functools import partial
from pathlib import PurePath

from nsysan._base.redact import Redactor
from nsysan._render.html import names
from nsysan._render.html.content import HeatMap, RunContent
from nsysan._render.html.filling import fill
from nsysan._results.comparison import Comparison
from nsysan._results.ranks import Ranks
from nsysan._results.tuning import Tuning

_NEW_FILE = re.compile(
    r"^(?:diff --git .*\nnew file .*\n)?--- /dev/null\n\+\+\+ (?:b/)?(.*)\n@@.*\n((?:\+.*\n)*)",
    re.MULTILINE,
)


def render(
    runs: list[RunContent],
    comparison: Comparison | None = None,
    job: Ranks | None = None,
    heat: HeatMap | None = None,
) -> str:
    """The traces' own texts were redacted before their analysis."""
    given = [run.name for run in runs]
    labels = [run.rank or label for run, label in zip(runs, names.labels_of(given), strict=True)]
    return fill(
        "page.html",
        Redactor().code,
        runs=runs,
        comparison=comparison,
        job=job,
        heat=heat,
        labels=labels,
        short=partial(names.relabelled, labels=dict(zip(given, labels, strict=True))),
        tabbed="In detail" if job or comparison else None,
    )


def _patch_parts(diff: str) -> tuple[str, list[tuple[str, str]]]:
    """The edits to the user's files; and each file that is added, which is long, by its name."""
    added = [(found[1], found[2]) for found in _NEW_FILE.finditer(diff)]
    return _NEW_FILE.sub("", diff), added


def render_tuning(result: Tuning, runs: list[RunContent]) -> str:
    """The job ran in this environment. Of its command, only the program's name is shown."""
    command = [PurePath(word).name for word in shlex.split(result.command)]
    program = next((word for word in command if word.endswith(".py")), command[0])
    patch = result.patch and PurePath(result.patch).name
    return fill(
        "tuning.html",
        Redactor(os.environ.items()).prose,
        result=result,
        runs=runs,
        labels=[run.name for run in runs],
        tabbed="Under the profiler",
        comparison=None,
        job=None,
        heat=None,
        patch_parts=_patch_parts(result.diff),
        arguments=shlex.join(result.arguments),
        program=program,
        patch=patch,
        apply=patch and shlex.join(["git", "apply", f"./{patch}"]),
    )
