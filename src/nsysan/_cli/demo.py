from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the traces and report go.")
    ] = Path("nsysan-demo"),
    open_browser: Annotated[bool, typer.Option("--open", help="Open the report.")] = False,
) -> None:
    """Compare five real traces that ship with nsysan. Needs no GPU, nsys or network."""
    from nsysan._cli import output
    from nsysan._cli.report import conclude
    from nsysan._demo import unpack
    from nsysan._render.console import printable, stdout

    traces = unpack(folder)
    conclude(traces, folder / "ladder.html", open_browser=open_browser)
    stdout().print(f"Next: {printable(output.command('diagnose', traces[0]))}", soft_wrap=True)
