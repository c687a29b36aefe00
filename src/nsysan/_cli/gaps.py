from typing import Annotated

import typer

import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.form, view=flags.view)
def gaps(
    trace: flags.TraceFile,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many of the longest gaps to list.")
    ] = 20,
    *,
    form: output.Form,
    view: flags.View,
) -> None:
    """Where the GPU sat idle, and why."""
    from nsysan._render.terminal.gaps import show

    result = nsysan.open(trace, **view).gaps(top=top)
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
