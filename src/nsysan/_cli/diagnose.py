from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.trace
@flags.form
@flags.markdown
@flags.view
def diagnose(trace: Path, form: output.Form, **view: Any) -> None:
    """The verdict, what each finding costs, and a plan of fixes."""
    from nsysan._render.markdown import diagnosis
    from nsysan._render.terminal.diagnose import show

    view["shared"] = form == "markdown"
    result = nsysan.open(trace, **view).diagnose()
    then = output.command("report", trace)
    output.emit(result, form, lambda: show(result), lambda: diagnosis(result), then)
