from pathlib import Path
from typing import Annotated

import typer

import nsysan
from nsysan._cli import flags, output

_EXIT_CODES = {"fail": 1, "inconclusive": 3}


@flags.sharing(form=flags.any_form, view=flags.view)
def compare(
    traces: Annotated[
        list[Path],
        typer.Argument(metavar="TRACE TRACE...", help="Traces, or folders of repeated runs."),
    ],
    max_slowdown: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="A gate: exit 1 if the second loses more steps/s than this, 3 if it cannot tell.",
        ),
    ] = None,
    *,
    form: output.Form,
    view: flags.View,
) -> None:
    """What changed between runs. With --max-slowdown, a CI gate."""
    from nsysan._render.markdown import comparison
    from nsysan._render.terminal.compare import show

    view["shared"] = form == "markdown"
    result = nsysan.compare(*traces, max_slowdown=max_slowdown, **view)
    then = output.command("report", *traces)
    output.emit(result, form, lambda: show(result), lambda: comparison(result), then)
    if code := _EXIT_CODES.get(result.gate or ""):
        raise typer.Exit(code)
