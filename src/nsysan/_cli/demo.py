from pathlib import Path

import click

from nsysan._cli import flags


@click.command()
@flags.output("folder", default="nsysan-demo", metavar="DIR", help="[default: nsysan-demo]")
@flags.open_browser
def demo(folder: Path, open_browser: bool) -> None:
    """Compare five real traces that ship with nsysan. Needs no GPU, nsys or network."""
    from nsysan._cli import output
    from nsysan._cli.report import conclude
    from nsysan._demo import unpack
    from nsysan._render.console import printable, stdout

    traces = unpack(folder)
    conclude(traces, folder / "ladder.html", open_browser=open_browser)
    stdout().print(f"Next: {printable(output.command('diagnose', traces[0]))}", soft_wrap=True)
