from typing import Annotated

import typer

from nsysan._cli import flags, output


def gaps(
    trace: flags.TraceFile,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many of the longest gaps to list.")
    ] = 20,
    json: flags.Json = False,
    csv: flags.Csv = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """Where the GPU sat idle, and why."""
    from nsysan._render.terminal.gaps import show

    form = output.choose(json=json, csv=csv)
    session = flags.open_session(trace, gpu, window, step_name, input_name, nsys, no_cache)
    result = session.gaps(top)
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
