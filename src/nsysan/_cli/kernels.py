from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.trace
@flags.count("--top", type=click.IntRange(0), default=12, help="The kernels to show: 12.")
@flags.form
@flags.view
def kernels(trace: Path, top: int, form: output.Form, **view: Any) -> None:
    """Compute time by kind of kernel and precision, and what would shorten it."""
    from nsysan._render.terminal.kernels import show

    result = nsysan.open(trace, **view).kernels()
    output.emit(result, form, lambda: show(result, top), then=output.command("diagnose", trace))
