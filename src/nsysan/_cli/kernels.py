from typing import Annotated

import typer

import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.form, view=flags.view)
def kernels(
    trace: flags.TraceFile,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many kernels the terminal lists.")
    ] = 12,
    *,
    form: output.Form,
    view: flags.View,
) -> None:
    """Compute time by kind of kernel and precision, and what would shorten it."""
    from nsysan._render.terminal.kernels import show

    result = nsysan.open(trace, **view).kernels()
    output.emit(result, form, lambda: show(result, top), then=output.command("diagnose", trace))
