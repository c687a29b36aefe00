from typing import Any

from rich.console import Console
from rich.text import Text

from nsysan._base.units import figure, percent, plural, size
from nsysan._render.console import printable, stdout
from nsysan._render.terminal import parts
from nsysan._results.diagnosis import rate_range
from nsysan._results.tuning import Rung, Tuning

_LISTED = 6
_WORTH_TELLING = 0.03  # of the time


def show(result: Tuning) -> None:
    console = stdout()
    took = f"{plural(result.runs, 'run')} in {result.seconds / 60:.1f} min"
    parts.hanging(console, "", f"{result.command} · {result.device} · {took}")
    parts.hanging(console, "", result.isolation_in_words, "dim")
    console.print()
    parts.hanging(console, "", result.summary, "bold")
    if result.cost_in_words:
        parts.hanging(console, "", result.cost_in_words)
    console.print()
    header = ["", "without a profiler", "steps/s", "slowest to fastest", "gain", "predicted"]
    header += ["memory"]
    rows = [header, *(row for rung in result.rungs for row in _rows(rung))]
    shown = [n for n in range(len(rows[0])) if n < 5 or any(row[n] for row in rows[1:])]
    header, *rows = ([row[n] for n in shown] for row in rows)
    parts.table(console, header, rows, right=range(2, len(shown)), shrink=(1,))
    if len(result.rungs) > 1:
        console.print()
        parts.hanging(console, "  ", result.check, "dim")
    if unreached := result.unreached:
        more = f", and {len(unreached) - _LISTED} more" * (len(unreached) > _LISTED)
        parts.hanging(
            console, "  ", f"No run reached {', '.join(unreached[:_LISTED])}{more}.", "dim"
        )
    dropped = [(rung.title, rung.reason) for rung in result.rungs if not rung.kept]
    _section(console, "Dropped", dropped)
    for in_patch, heading in ((True, f"In {result.patch}"), (False, "To change by hand")):
        changes = [
            (each.location, each.text) for each in result.changes if each.in_patch == in_patch
        ]
        _section(console, heading, changes)
    untried: dict[str, list[str]] = {}
    for each in result.untried:
        predicted = f" Predicted: {figure(each.predicted)} steps/s." if each.predicted else ""
        untried.setdefault(each.reason + predicted, []).append(each.fix)
    _section(console, "Not tried", [(", ".join(fixes), why) for why, fixes in untried.items()])
    recipe = [(each.title, f"{each.evidence} {each.text} {each.recipe}") for each in result.recipe]
    _section(console, "Yours to decide, as it changes the recipe", recipe)
    _remaining(console, result)


def _rows(rung: Rung) -> list[list[Any]]:
    """Of several fixes, each has a line, with what is lost without it."""
    outcome = Text("kept", "green") if rung.kept else Text("dropped", "dim")
    titles = rung.title.split(" + ")
    is_bundle = len(titles) > 1
    first = [
        outcome if rung.fixes else "",
        ("+ " if rung.fixes else "") + (f"{len(titles)} fixes" if is_bundle else rung.title),
        "-" if rung.steps_per_s is None else figure(rung.steps_per_s),
        rate_range(rung.low, rung.high) if rung.low and rung.high and rung.runs > 1 else "",
        "" if rung.gain is None else f"{rung.gain - 1:+.0%}",
        "" if rung.predicted is None else figure(rung.predicted),
        size(rung.peak_memory_bytes) if rung.peak_memory_bytes else "",
    ]
    gains = (f"{rung.parts[id_] - 1:+.0%}" if id_ in rung.parts else "" for id_ in rung.fixes)
    each = zip(titles, gains, strict=True) if is_bundle else ()
    return [
        first,
        *(["", f"    {title}", "", "", Text(gain, "dim"), "", ""] for title, gain in each),
    ]


def _section(console: Console, heading: str, entries: list[tuple[str, str]]) -> None:
    if entries:
        console.print(f"\n{printable(heading)}", style="bold", soft_wrap=True)
    for subject, text in entries:
        parts.hanging(console, "  - ", f"{subject}: {text}")


def _remaining(console: Console, result: Tuning) -> None:
    findings = [each for each in result.remaining if each.share >= _WORTH_TELLING]
    if findings:
        lines = ", with the lines of the patched files" if result.patch else ""
        console.print(f"\nWhat is left, under the profiler{lines}", style="bold")
    for finding in findings:
        parts.hanging(console, f"  {percent(finding.share):>4}  ", finding.summary)
        for location in finding.locations:
            parts.hanging(console, "        At:  ", location)
        for advice in finding.advice[:1]:
            parts.hanging(console, "        Fix: ", advice.text)
