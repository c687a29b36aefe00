"""Fill a template. Every value is redacted and escaped, but for this package's own files."""

import re
from collections.abc import Callable
from functools import partial
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nsysan._base import units
from nsysan._base.files import PAGE_SIGNATURE
from nsysan._model.causes import Cause
from nsysan._render import changes, kernel_phrases, ladder, phrases, work_phrases
from nsysan._render.console import printable
from nsysan._render.html import content, payload, ranks, words
from nsysan._render.html.payload import shorten
from nsysan._render.timeline.gpu import copy_name
from nsysan._version import VERSION

_STYLES = ("theme", "page", "ladders", "charts", "flame")
_SCRIPTS = (
    *("copy", "common", "lanes", "columns", "paint", "figure", "hover", "search", "timeline"),
    *("overview", "steps", "comparison", "heat", "flame", "tables"),
    *("reading", "address", "links", "tabs", "main"),
)
_LONGEST_TEXT = 2000


def fill(template: str, redact: Callable[[str], str], **values: object) -> str:
    def as_text(value: object) -> object:
        """Control and direction characters are spelled out, as in the terminal."""
        if not isinstance(value, str) or isinstance(value, Markup) or value in words.TONES:
            return value
        return shorten(redact(value), _LONGEST_TEXT)

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for unit in ("duration", "figure", "instant", "percent", "plural", "size"):
        environment.filters[unit] = getattr(units, unit)
    environment.filters["code_lines"] = partial(_code_lines, redact=redact)
    # Redacted once more, a name would differ from the timeline's.
    environment.filters["as_drawn"] = lambda name: Markup.escape(shorten(name))
    environment.globals |= {
        "phrases": phrases,
        "kernel_phrases": kernel_phrases,
        "work_phrases": work_phrases,
        "words": words,
        "ladder": ladder,
        "changes": changes,
        "KERNELS": content.KERNELS,
        "RANGES": content.RANGES,
        "copy_name": copy_name,
        "rank_links": ranks.rank_links,
        "job_clock": ranks.job_clock,
        "pack": lambda data: Markup(payload.pack(data)),
        "timeline_data": payload.timeline_data,
        "heat_data": payload.heat_data,
        "plotly": _plotly,
    }
    return environment.get_template(template).render(
        signature=Markup(PAGE_SIGNATURE),
        version=VERSION,
        styles=_joined(_STYLES, "css") + _cause_colors(),
        theme=_joined(("theme",), "js"),
        scripts=_joined(_SCRIPTS, "js"),
        **values,
    )


def _code_lines(text: str, redact: Callable[[str], str]) -> tuple[list[Markup], bool]:
    """And whether they are still that text, to be copied. Code keeps its tabs."""
    lines = text.removesuffix("\n").split("\n")
    shown = [
        re.sub("[^\t]+", lambda part: printable(part[0]), redact(line.removesuffix("\r")))
        for line in lines
    ]
    return list(map(Markup.escape, shown)), shown == lines


def _plotly() -> Markup:
    return Markup((files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"))


def _joined(names: tuple[str, ...], ending: str) -> Markup:
    folder = files(__package__) / "static"
    return Markup("\n".join((folder / f"{name}.{ending}").read_text("utf-8") for name in names))


def _cause_colors() -> Markup:
    light = [f"--{c.id}: {c.about.color};" for c in Cause]
    light += [f"--on-{c.id}: #ffffff;" for c in Cause if c.about.white_text]
    dark = [f"--{c.id}: {c.about.dark_color};" for c in Cause if c.about.dark_color]
    return Markup(f':root {{{" ".join(light)}}}\n:root[data-theme="dark"] {{{" ".join(dark)}}}\n')
