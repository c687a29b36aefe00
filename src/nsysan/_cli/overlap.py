from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.trace
@flags.form
@flags.view
def overlap(trace: Path, form: output.Form, **view: Any) -> None:
    """How much of the copies and of communication ran under compute."""
    from nsysan._render.terminal.overlap import show

    result = nsysan.open(trace, **view).overlap()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
