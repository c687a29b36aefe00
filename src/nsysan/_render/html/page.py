"""Fill the templates. Every value is escaped unless it is one of this package's own files."""

from functools import partial
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nsysan._base import units as _units
from nsysan._model.causes import Cause
from nsysan._render import phrases
from nsysan._render.html import payload, words
from nsysan._render.html.content import HeatMap, RunContent
from nsysan._results.comparison import Comparison
from nsysan._results.ranks import Ranks
from nsysan._version import VERSION

SIGNATURE = '<meta name="generator" content="nsysan">'
_STYLES = ("theme", "page", "charts")
_SHARED = ("common", "lanes", "columns", "paint", "figure", "hover", "search")
_SCRIPTS = (*_SHARED, "timeline", "overview", "steps", "comparison", "heat", "tables", "main")
_LONGEST_TEXT = 2000


def render(
    runs: list[RunContent],
    comparison: Comparison | None = None,
    job: Ranks | None = None,
    heat: HeatMap | None = None,
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for unit in ("duration", "figure", "instant", "percent", "plural", "size"):
        environment.filters[unit] = getattr(_units, unit)
    environment.filters["short"] = partial(words.without_endings, names=[run.name for run in runs])
    environment.globals |= {"phrases": phrases, "words": words}
    return environment.get_template("page.html").render(
        signature=Markup(SIGNATURE),
        version=VERSION,
        runs=runs,
        comparison=comparison,
        job=job,
        heat=heat,
        pack=lambda data: Markup(payload.pack(data)),
        timeline_data=payload.timeline_data,
        heat_data=payload.heat_data,
        styles=_joined(_STYLES, "css") + _cause_colors(),
        scripts=_joined(_SCRIPTS, "js"),
        plotly=Markup((files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")),
    )


def _as_text(value: object) -> object:
    """Control and direction characters are spelled out, as in the terminal."""
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return payload.shorten(str(value), _LONGEST_TEXT) if plain else value


def _joined(names: tuple[str, ...], ending: str) -> Markup:
    folder = files(__package__) / "static"
    return Markup("\n".join((folder / f"{name}.{ending}").read_text("utf-8") for name in names))


def _cause_colors() -> Markup:
    light = [f"--{c.id}: {c.about.color};" for c in Cause]
    light += [f"--on-{c.id}: #ffffff;" for c in Cause if c.about.white_text]
    dark = [f"--{c.id}: {c.about.dark_color};" for c in Cause if c.about.dark_color]
    return Markup(f':root {{{" ".join(light)}}}\n:root[data-theme="dark"] {{{" ".join(dark)}}}\n')
