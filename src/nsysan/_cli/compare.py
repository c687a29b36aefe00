from pathlib import Path
from typing import Annotated

import typer

from nsysan._cli import flags, output

_EXIT_CODES = {"fail": 1, "inconclusive": 3}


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
    json: flags.Json = False,
    csv: flags.Csv = False,
    markdown: flags.Markdown = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """What changed between runs. With --max-slowdown, a CI gate."""
    from nsysan._model.options import Options
    from nsysan._render.markdown import comparison
    from nsysan._render.terminal.compare import show
    from nsysan._session import compare as _comparing

    form = output.choose(json=json, csv=csv, markdown=markdown)
    options = Options(gpu, window, step_name, input_name)
    sides = _comparing.open_sides(traces, options, nsys, not no_cache)
    result = _comparing.compare(sides, max_slowdown)
    then = output.command("report", *traces)
    output.emit(result, form, lambda: show(result), lambda: comparison(result), then)
    if code := _EXIT_CODES.get(result.gate or ""):
        raise typer.Exit(code)
