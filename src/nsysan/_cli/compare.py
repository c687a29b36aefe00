from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output

_EXIT_CODES = {"fail": 1, "inconclusive": 3}


@click.command()
@flags.traces
@flags.number(
    "--max-slowdown",
    metavar="PERCENT",
    help="A gate: exit 1 if the second loses more steps/s than this, 3 if it cannot tell.",
)
@flags.number(
    "--max-memory-growth",
    metavar="PERCENT",
    help="A gate: exit 1 if the second's peak GPU memory is larger by more, 3 if it is unknown.",
)
@flags.form
@flags.markdown
@flags.view
def compare(
    traces: tuple[Path, ...],
    max_slowdown: float | None,
    max_memory_growth: float | None,
    form: output.Form,
    **view: Any,
) -> None:
    """What changed between traces, or folders of repeated runs. With a limit, a CI gate."""
    from nsysan._render.markdown import comparison
    from nsysan._render.terminal.compare import show

    view["shared"] = form == "markdown"
    result = nsysan.compare(
        *traces, max_slowdown=max_slowdown, max_memory_growth=max_memory_growth, **view
    )
    then = output.command("report", *traces)
    output.emit(result, form, lambda: show(result), lambda: comparison(result), then)
    if code := _EXIT_CODES.get(result.gate or ""):
        raise SystemExit(code)
