"""The pages: of traces, of a job's ranks alone, and of a tuning."""

import os
import shlex
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from markupsafe import Markup

from nsysan._base.redact import Redactor
from nsysan._render.html import names, payload
from nsysan._render.html.content import HeatMap, RunContent
from nsysan._render.html.filling import fill
from nsysan._render.html.ranks import rank_links
from nsysan._results.comparison import Comparison
from nsysan._results.ranks import Ranks
from nsysan._results.tuning import Tuning

_SHARED = ("common", "lanes", "columns", "paint", "figure", "hover", "search")
_CHARTS = ("timeline", "overview", "steps", "comparison", "heat", "flame", "tables")
_SCRIPTS = (*_SHARED, *_CHARTS, "address", "links", "main")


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
        _SCRIPTS,
        Redactor().code,
        runs=runs,
        comparison=comparison,
        job=job,
        heat=heat,
        labels=labels,
        short=partial(names.relabelled, labels=dict(zip(given, labels, strict=True))),
        rank_links=rank_links,
        pack=lambda data: Markup(payload.pack(data)),
        timeline_data=payload.timeline_data,
        heat_data=payload.heat_data,
        plotly=Markup((files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")),
    )


def render_tuning(result: Tuning) -> str:
    """The job ran in this environment. Of its command, only the program's name is shown."""
    command = [PurePath(word).name for word in shlex.split(result.command)]
    program = next((word for word in command if word.endswith(".py")), command[0])
    patch = result.patch and PurePath(result.patch).name
    return fill(
        "tuning.html",
        (),
        Redactor(os.environ.items()).prose,
        result=result,
        program=program,
        patch=patch,
        apply=patch and shlex.join(["git", "apply", f"./{patch}"]),
    )
