from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.trace
@flags.form
@flags.view
def steps(trace: Path, form: output.Form, **view: Any) -> None:
    """Steps per second, and each step's budget."""
    from nsysan._render.terminal.steps import show

    result = nsysan.open(trace, **view).steps()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
