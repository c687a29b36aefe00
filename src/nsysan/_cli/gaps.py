from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.trace
@flags.count("--top", type=click.IntRange(0), default=20, help="The longest gaps to list: 20.")
@flags.form
@flags.view
def gaps(trace: Path, top: int, form: output.Form, **view: Any) -> None:
    """Where the GPU sat idle, and why."""
    from nsysan._render.terminal.gaps import show

    result = nsysan.open(trace, **view).gaps(top=top)
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
